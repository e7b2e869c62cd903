#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "proto/event/events.h"

namespace auxreel {

// The calls that one thread is inside, and its latest branches, as perf keeps them for the letters
// g, G, l and L. The call trees of the views are built by stricter rules of their own. Owned by the
// pipeline's thread.
class ThreadHistory {
 public:
  void FollowCalls(std::span<const Branch> branches);

  // Up to `most` of the latest, which is the same number each time.
  void KeepBranches(std::span<const Branch> branches, std::size_t most);

  // At most `size` words after the first context marker. False if outer callers were left out.
  bool Callchain(std::uint64_t ip, std::size_t size, std::vector<std::uint64_t>& out) const;

  // The newest first. Valid until more are kept.
  [[nodiscard]] std::span<const BranchEntry> BranchStack(std::size_t size) const;

  // The same for a recorded sample, which was written some way into the interrupt that took it.
  bool CallchainBefore(std::uint64_t ip, std::size_t size, std::vector<std::uint64_t>& out) const;
  void BranchStackBefore(std::uint64_t ip, std::size_t size, std::vector<BranchEntry>& out) const;

 private:
  struct Call {
    std::uint64_t returns_to;
    bool left_the_trace;
  };

  void FollowCall(const Branch& branch);
  void UnwindTo(std::uint64_t address);
  bool AppendCallers(std::size_t depth, std::uint64_t context, std::size_t size,
                     std::vector<std::uint64_t>& out) const;

  std::deque<Call> calls_;
  bool forgot_oldest_ = false;

  // Filled from the back, so that a branch stack is always in one piece.
  std::vector<BranchEntry> branches_;
  std::size_t newest_ = 0;
  std::size_t kept_ = 0;
};

}  // namespace auxreel

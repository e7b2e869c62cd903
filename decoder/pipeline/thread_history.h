#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "proto/event/events.h"

namespace auxreel {

// The calls that one thread is inside, and its latest branches, as perf keeps them for the letters
// g, G, l and L. The call trees of the views are built by stricter rules of their own. Owned by the
// pipeline's thread.
class ThreadHistory {
 public:
  // Keeps up to `branches_kept` branches.
  void Follow(const Branch& branch, std::size_t branches_kept);

  // At most `size` words after the first context marker. False if outer callers were left out.
  bool Callchain(std::uint64_t ip, std::size_t size, std::vector<std::uint64_t>& out) const;
  void BranchStack(std::size_t size, std::vector<BranchEntry>& out) const;

  // The same for a recorded sample, which was written some way into the interrupt that took it.
  bool CallchainBefore(std::uint64_t ip, std::size_t size, std::vector<std::uint64_t>& out) const;
  void BranchStackBefore(std::uint64_t ip, std::size_t size, std::vector<BranchEntry>& out) const;

 private:
  struct Call {
    std::uint64_t returns_to;
    bool left_the_trace;
  };

  void UnwindTo(std::uint64_t address);
  bool AppendCallers(std::size_t depth, std::uint64_t context, std::size_t size,
                     std::vector<std::uint64_t>& out) const;

  std::deque<Call> calls_;
  bool forgot_oldest_ = false;
  std::deque<BranchEntry> branches_;  // Newest first.
};

}  // namespace auxreel

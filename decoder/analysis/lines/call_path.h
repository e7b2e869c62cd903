// All the branches of one call and of its callees, so that `explain` can set two calls side by
// side. Few calls are ever looked at, so a short one's branches are only copied; a long one's are
// counted as they come, to bound its memory. Owned by a view, on the thread of its Analysis.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "decoder/analysis/lines/branch_tally.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// A call's branches, counted apart for each chain of call sites.
class CountedPath {
 public:
  // One chain of call sites. The first is the call itself.
  struct Context {
    std::uint32_t parent = 0;
    std::uint64_t site = 0;
    std::uint64_t callee = 0;
    std::uint64_t calls = 0;
    bool interrupt = false;
  };

  // The first branch of all is the one that enters the call.
  void Add(std::span<const Branch> branches);

  // An entry's time is what the thread waited at its branch, as in a system call.
  BranchTally tally;
  std::vector<Context> contexts;
  std::uint64_t interrupted = 0;  // Nanoseconds outside the trace that no branch led to.
  bool incomplete = false;        // It took too many different ways to keep them all.

 private:
  struct OpenCall {
    std::uint64_t site;
    std::uint32_t context;
  };

  void Add(const Branch& branch);
  void Enter(BranchTally::Entry& entry, const Branch& branch);
  void Return(std::uint64_t to);

  std::map<std::tuple<std::uint32_t, std::uint64_t, std::uint64_t>, std::uint32_t> children_;
  std::vector<OpenCall> open_;
  std::uint32_t context_ = 0;
  std::uint64_t position_ = 0;
  PerfTime time_;
  std::optional<std::uint32_t> waits_at_;  // The latest entry, unless it is an interrupt.
};

// A process's code, which may be gone by the time that a call is explained.
struct KeptMaps {
  std::int32_t pid = -1;
  std::uint64_t map_changes = 0;
  std::vector<Mapping> mappings;
  std::vector<std::shared_ptr<const Image>> images;  // Keeps those of `mappings` alive.
};

class CallPath {
 public:
  // Starts anew, with the branch that enters the call.
  void Start(const Branch& entering) {
    recent_.assign(1, entering);
    counted_.reset();
  }

  void Add(std::span<const Branch> branches) {
    if (counted_ || recent_.size() >= kMaxRecent) return Count(branches);
    recent_.insert(recent_.end(), branches.begin(), branches.end());
  }

  // When the call has ended.
  void KeepMaps(const TaskTable& tasks, std::int32_t pid);

  // Gives up the copies, at the price of counting them.
  void Shrink();

  [[nodiscard]] CountedPath Counted() const;
  [[nodiscard]] const KeptMaps* maps() const { return maps_.get(); }

  // Of memory, in branches.
  [[nodiscard]] std::size_t weight() const {
    return recent_.capacity() + (counted_ ? 3 * counted_->tally.entries().size() : 0);
  }

 private:
  static constexpr std::size_t kMaxRecent = 1 << 15;

  void Count(std::span<const Branch> latest);

  std::vector<Branch> recent_;
  std::shared_ptr<CountedPath> counted_;  // In their place. Copies share it until they grow.
  std::shared_ptr<const KeptMaps> maps_;
};

}  // namespace auxreel

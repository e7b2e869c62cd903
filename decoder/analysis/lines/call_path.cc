#include "decoder/analysis/lines/call_path.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

constexpr std::size_t kMaxPathEntries = 1 << 19;
constexpr std::size_t kMaxOpenCalls = 1 << 16;

// How many calls a return may end at once, as after a `longjmp`.
constexpr std::size_t kLongestUnwind = 256;

// In the kernel's trace, a thread that sleeps shows only as a leap in time.
constexpr std::uint64_t kShortestSleepNs = 50'000;

}  // namespace

[[gnu::flatten]] void CountedPath::Add(std::span<const Branch> branches) {
  for (const Branch& branch : branches) {
    incomplete |= tally.entries().size() >= kMaxPathEntries;
    if (incomplete) return;
    Add(branch);
  }
}

void CountedPath::Add(const Branch& branch) {
  const std::uint64_t start = std::exchange(position_, branch.to);
  const std::uint64_t passed = time_.ns != 0 && branch.time > time_ ? branch.time.ns - time_.ns : 0;
  time_ = branch.time;
  if (contexts.empty()) {
    contexts.push_back({.callee = branch.to, .calls = 1});
    return;
  }
  if (branch.from == 0) {
    if (waits_at_) {
      tally.entries()[*waits_at_].time += static_cast<double>(passed);
    } else {
      interrupted += passed;
    }
    return;
  }

  const std::uint32_t index = tally.Find({context_, start, branch.from, branch.to});
  BranchTally::Entry& entry = tally.entries()[index];
  entry.flags = branch.flags;
  ++entry.count;
  entry.instructions += branch.instructions;
  if (passed >= kShortestSleepNs && IsKernelAddress(branch.from)) {
    entry.time += static_cast<double>(passed);
  }
  // The scheduler stops a task's trace as an interrupt would.
  const bool interrupt = (branch.flags & branch_flag::kAsync) != 0 && !IsKernelAddress(branch.from);
  waits_at_ = interrupt ? std::nullopt : std::optional(index);
  if ((branch.flags & branch_flag::kTraceEnd) != 0) return;
  if ((branch.flags & branch_flag::kCall) != 0) {
    Enter(entry, branch);
  } else if ((branch.flags & branch_flag::kReturn) != 0) {
    Return(branch.to);
  }
}

void CountedPath::Enter(BranchTally::Entry& entry, const Branch& branch) {
  if (entry.link == 0) {
    const auto [child, added] = children_.try_emplace({context_, branch.from, branch.to},
                                                      static_cast<std::uint32_t>(contexts.size()));
    if (added) {
      contexts.push_back(
          {context_, branch.from, branch.to, 0, (branch.flags & branch_flag::kAsync) != 0});
    }
    entry.link = child->second;
  }
  incomplete |= open_.size() == kMaxOpenCalls;
  open_.push_back({branch.from, std::exchange(context_, entry.link)});
  ++contexts[context_].calls;
}

// A return that fits no open call is a jump, as in a retpoline.
void CountedPath::Return(std::uint64_t to) {
  const std::size_t deepest = open_.size() - std::min(open_.size(), kLongestUnwind);
  for (std::size_t depth = open_.size(); depth-- > deepest;) {
    if (to - open_[depth].site > kLongestInstruction) continue;
    context_ = open_[depth].context;
    open_.resize(depth);
    return;
  }
}

void CallPath::Count(std::span<const Branch> latest) {
  if (counted_.use_count() != 1) {
    counted_ =
        counted_ ? std::make_shared<CountedPath>(*counted_) : std::make_shared<CountedPath>();
  }
  counted_->Add(recent_);
  recent_.clear();
  counted_->Add(latest);
}

void CallPath::Shrink() {
  Count({});
  recent_.shrink_to_fit();
}

CountedPath CallPath::Counted() const {
  CountedPath all = counted_ ? *counted_ : CountedPath();
  all.Add(recent_);
  return all;
}

void CallPath::KeepMaps(const TaskTable& tasks, std::int32_t pid) {
  if (maps_ && maps_->pid == pid && maps_->map_changes == tasks.map_changes()) return;
  KeptMaps kept{pid, tasks.map_changes(), tasks.MappingsOf(pid)};
  std::erase_if(kept.mappings, [](const Mapping& mapping) {
    return !mapping.executable || mapping.image->kind() != Image::Kind::kFile;
  });
  for (const Mapping& mapping : kept.mappings) {
    kept.images.push_back(mapping.image->shared_from_this());
  }
  maps_ = std::make_shared<const KeptMaps>(std::move(kept));
}

}  // namespace auxreel

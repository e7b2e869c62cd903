#include "decoder/analysis/views/call_times.h"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "base/escape.h"
#include "proto/names/likely_names.h"

namespace auxreel {

Spent CallRecord::Split() const {
  Spent spent;
  for (CallTree::NodeId id = 0; id < callees.size(); ++id) spent += callees[id].self;
  spent[Activity::kUntraced] += duration - std::min(duration, spent.sum());
  return spent;
}

// Outside the function's calls it only counts the depth.
class CallTimes::Timer final : public StackObserver {
 public:
  Timer(CallTimes& times, const ThreadInfo& thread) : times_(times), thread_(thread) {}

  void Enter(const Routine& routine, PerfTime time) override {
    ++depth_;
    if (!path_.empty()) Descend(routine, 1);
    if (times_.IsWanted(routine)) [[unlikely]]
      Start(routine, time);
  }

  void Join(const Routine& routine, PerfTime time) override {
    const bool inlined = routine.role == Routine::Role::kInlined;
    if (inlined)
      ++depth_;
    else
      Reveal(routine, time);
    if (!path_.empty()) {
      Descend(routine, 0);
    } else if (inlined && times_.IsWanted(routine)) {
      GoOn(time);
    }
  }

  // An inlined call that is revealed is joined too.
  void Reveal(const Routine& routine, PerfTime time) override {
    if (routine.role != Routine::Role::kInlined && times_.IsWanted(routine)) MissStart(time);
    ++depth_;
  }

  void Leave(PerfTime time, bool cut_short) override {
    const std::size_t depth = depth_--;
    if (path_.empty()) return;
    if (path_.size() == 1) CatchUp();
    path_.pop_back();
    if (open_.back().depth != depth) return;
    if (times_.analysis_.range().Holds(open_.back().start)) --times_.open_calls_;
    if (open_.back().inlined && path_.empty() && !cut_short) {
      paused_at_ = time;
    } else {
      End(time, cut_short);
    }
  }

  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    if (!path_.empty()) call_.callees[path_.back()].self[activity] += to.ns - from.ns;
  }

  void Pass(std::span<const Branch> branches) override {
    if (!path_.empty()) {
      branches_.Add(branches);
    } else if (!branches.empty()) {
      entering_ = branches.back();
    }
  }

  void Guess() override {
    for (auto call = open_.rbegin(); call != open_.rend() && !call->guessed; ++call) {
      call->guessed = true;
    }
  }

  void Close() override { EndPaused(); }

  // Branches are taken in as few pieces as can be: at the ends of the outermost call, and of `run`.
  [[gnu::flatten]] void Follow(const StackChanges& run) override {
    unpassed_ = run.first;
    PerfTime from = run.from;
    for (const StackChange& change : run.changes) {
      latest_ = change.branch;
      Spend(Activity::kRunning, std::exchange(from, change.time), change.time);
      change.entered != nullptr ? Enter(*change.entered, change.time) : Leave(change.time, false);
    }
    CatchUp();
    unpassed_ = nullptr;
  }

 private:
  struct OpenCall {
    std::size_t depth = 0;
    PerfTime start;
    bool inlined = false;
    bool guessed = false;
    std::uint64_t away = 0;  // The time between the pieces of an inlined call.
  };

  [[gnu::noinline]] void CatchUp() {
    if (unpassed_ != nullptr) Pass({std::exchange(unpassed_, latest_ + 1), latest_ + 1});
  }

  void Descend(const Routine& routine, std::uint64_t calls) {
    CallTree::NodeId node = path_.back();
    if (times_.keeps_ != Keeps::kCallees || path_.size() == 1) {
      node = call_.callees.Child(node, routine);
      call_.callees[node].count += calls;
    }
    path_.emplace_back() = node;
  }

  [[gnu::noinline]] void Start(const Routine& routine, PerfTime time) {
    EndPaused();
    start_missed_ = false;
    open_.push_back({depth_, time, routine.role == Routine::Role::kInlined});
    if (times_.analysis_.range().Holds(time)) ++times_.open_calls_;
    if (!path_.empty()) return;
    CatchUp();
    call_.callees.Clear();
    branches_.Start(entering_);
    path_.push_back(CallTree::kRoot);
  }

  void MissStart(PerfTime time) {
    if (times_.Counts(thread_, time, time)) ++times_.totals_.incomplete;
  }

  // With another piece of an inlined call.
  void GoOn(PerfTime time) {
    if (!paused_at_) {
      if (!std::exchange(start_missed_, true)) MissStart(time);
      return;
    }
    OpenCall& call = open_.back();
    call.depth = depth_;
    call.away += time.ns - std::exchange(paused_at_, std::nullopt)->ns;
    if (times_.analysis_.range().Holds(call.start)) ++times_.open_calls_;
    const Branch back{.to = entering_.to, .flags = branch_flag::kTraceBegin};
    if (times_.keeps_ == Keeps::kBranches) branches_.Add({&back, 1});
    path_.push_back(CallTree::kRoot);
  }

  // That an inlined call has no more pieces shows only when the next one begins.
  void EndPaused() {
    if (paused_at_) End(*std::exchange(paused_at_, std::nullopt), /*cut_short=*/false);
  }

  [[gnu::noinline]] void End(PerfTime time, bool cut_short) {
    const PerfTime start = open_.back().start;
    const std::uint64_t duration = time.ns - start.ns - open_.back().away;
    call_.guessed = open_.back().guessed;
    open_.pop_back();
    if (path_.empty() && times_.keeps_ == Keeps::kBranches) {
      branches_.KeepMaps(times_.analysis_.tasks(), thread_.pid);
    }
    if (!times_.Counts(thread_, start, time)) {
      if (times_.excluded_ && path_.empty() && time.ns - start.ns > times_.excluded_duration_) {
        times_.excluded_duration_ = time.ns - start.ns;
        times_.excluded_path_ = branches_;
      }
      return;
    }
    if (cut_short) {
      ++times_.totals_.incomplete;
      return;
    }
    times_.totals_.durations.Add(duration);
    times_.totals_.guessed += call_.guessed ? 1 : 0;
    if (!path_.empty()) return;
    call_.thread = thread_;
    call_.start = start;
    call_.duration = duration;
    times_.AddOutermost(call_, branches_);
  }

  CallTimes& times_;
  const ThreadInfo& thread_;
  std::size_t depth_ = 0;
  std::vector<OpenCall> open_;         // Of the function.
  std::optional<PerfTime> paused_at_;  // When the only one of those, an inlined one, was left.
  bool start_missed_ = false;
  CallRecord call_;
  CallPath branches_;  // Apart from `call_`, which is copied.
  Branch entering_;
  const Branch* unpassed_ = nullptr;  // These two are for Follow().
  const Branch* latest_ = nullptr;
  std::vector<CallTree::NodeId> path_;  // Empty outside the outermost call.
};

std::unique_ptr<StackObserver> CallTimes::Observe(const ThreadInfo& thread) {
  return std::make_unique<Timer>(*this, thread);
}

[[gnu::noinline]] bool CallTimes::LearnIfWanted(const Routine& routine) {
  if (routine.id >= wanted_.size()) wanted_.resize(routine.id + 1);
  return wanted_[routine.id].emplace(IsNamed(routine, totals_.function));
}

bool CallTimes::Counts(const ThreadInfo& thread, PerfTime start, PerfTime end) const {
  const bool excluded = excluded_ && excluded_->first == thread.tid &&
                        start <= excluded_->second.to && end >= excluded_->second.from;
  return analysis_.range().Holds(start) && !excluded;
}

void CallTimes::AddOutermost(const CallRecord& call, CallPath& branches) {
  const CallTree& tree = call.callees;
  outermost_.Add(call.duration);
  totals_.spent += call.Split();
  totals_.own_time += tree[CallTree::kRoot].self.sum();
  // In this tree each node comes after its parent.
  node_times_.assign(tree.size(), 0);
  for (auto id = static_cast<CallTree::NodeId>(tree.size() - 1); id != CallTree::kRoot; --id) {
    const std::uint64_t time = node_times_[id] + tree[id].self.sum();
    node_times_[tree[id].parent] += time;
    if (tree[id].parent != CallTree::kRoot) continue;
    Latencies::Callee& callee = totals_.callees[tree[id].routine];
    callee.calls += tree[id].count;
    callee.time += time;
  }
  if (keeps_ == Keeps::kCallees) return;

  if (!slowest_ || call.duration > slowest_->duration) {
    slowest_ = call;
    slowest_->path = branches;
  }
  // The latest of its length is kept, since a first call has start-up work that others lack.
  constexpr unsigned kExampleBits = 5;
  if (kept_nodes_ + tree.size() > kMaxKeptNodes) return;
  const auto [found, added] =
      examples_.try_emplace(Histogram::BucketOf(call.duration, kExampleBits));
  // Among many calls a recent one does as well, and a copy takes longer than a short call's trace.
  constexpr std::uint64_t kManyCalls = 1024;
  constexpr std::uint64_t kOneIn = 31;
  if (!added && outermost_.count() > kManyCalls && outermost_.count() % kOneIn != 0) return;
  CallRecord& example = found->second;
  kept_nodes_ += tree.size() - example.callees.size();
  kept_branches_ -= example.path.weight();
  CallPath spare = std::move(example.path);
  example = call;
  example.path = std::move(spare);
  KeepBranches(example, branches);
}

// `branches` gets memory that is free, for the next call.
void CallTimes::KeepBranches(CallRecord& example, CallPath& branches) {
  if (kept_branches_ + branches.weight() > kMaxKeptBranches) branches.Shrink();
  if (kept_branches_ + branches.weight() > 2 * kMaxKeptBranches) branches = {};
  std::swap(example.path, branches);
  kept_branches_ += example.path.weight();
}

const CallRecord* CallTimes::Typical(bool not_slowest) const {
  const std::uint64_t median = outermost_.Percentile(50);
  const auto distance = [&](const CallRecord& call) {
    return std::max(call.duration, median) - std::min(call.duration, median);
  };
  const CallRecord* best = nullptr;
  for (const auto& [bucket, call] : examples_) {
    const bool slowest = call.start == slowest_->start && call.thread.tid == slowest_->thread.tid;
    if (not_slowest && slowest) continue;
    if (best == nullptr || distance(call) < distance(*best)) best = &call;
  }
  return best;
}

Result<> CallTimes::CheckAny() const {
  if (slowest_ || totals_.durations.count() > 0) return {};
  AUXREEL_TRY(analysis_.coverage().CheckDecoded());
  const std::string name = TerminalText(totals_.function);
  if (analysis_.coverage().trace.branches == 0) {
    return Fail(
        "the recording has no trace, and samples do not show where a call begins and ends.\n"
        "Record with -e intel_pt//u or --emulate, or catch a slow call with "
        "'auxreel watch --when \"{} > 5ms\"'.",
        name);
  }
  if (totals_.incomplete > 0) {
    return Fail(
        "no call of {} is in the trace from start to end; {} began before it, never returned, or "
        "touched a gap.\n'auxreel report' shows their time.",
        name, totals_.incomplete);
  }
  std::vector<std::string_view> names(analysis_.routines().size());
  for (std::size_t id = 0; id < names.size(); ++id) names[id] = analysis_.routines()[id].name;
  const std::vector<std::string> likely = LikelyNames(totals_.function, names);
  return Fail(
      "the trace has no call of {}.\n{}{}", name,
      likely.empty() ? "" : fmt::format("Did you mean {}?\n", fmt::join(likely, " or ")),
      analysis_.options().inlined
          ? "'auxreel report --inline' lists the functions that ran."
          : "If it has been inlined, add --inline. 'auxreel report' lists the functions that ran.");
}

Result<Latencies> CallTimes::Summarize() const {
  AUXREEL_TRY(CheckAny());
  Latencies latencies = totals_;
  latencies.coverage = analysis_.coverage();
  return latencies;
}

Result<Explanation> CallTimes::ExplainSlowest() const {
  AUXREEL_TRY(CheckAny());
  if (!slowest_) {
    return Fail(
        "every complete call of {} is inside another that is not.\n"
        "'auxreel latency' shows how long they took.",
        TerminalText(totals_.function));
  }
  Explanation explanation{.function = totals_.function,
                          .calls = totals_.durations.count(),
                          .slowest = *slowest_,
                          .typical = Typical(/*not_slowest=*/true),
                          .coverage = analysis_.coverage()};
  explanation.coverage.tree_limit = explanation.slowest.callees.hit_limit();
  const CallRecord none;
  const CallRecord& typical = explanation.typical != nullptr ? *explanation.typical : none;
  explanation.slow_paths = FindSlowPaths(explanation.slowest.callees, typical.callees, false);
  explanation.divergences =
      FindDivergences({slowest_->path, slowest_->duration}, {typical.path, typical.duration},
                      analysis_.tasks(), analysis_.symbols());
  return explanation;
}

}  // namespace auxreel

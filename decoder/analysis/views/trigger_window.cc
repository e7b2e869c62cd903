#include "decoder/analysis/views/trigger_window.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "decoder/analysis/views/tree_builder.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

using NodeId = CallTree::NodeId;

constexpr std::size_t kLastCalls = 20;

CallTree::Node& NodeOf(CallTree& tree, std::span<const Routine* const> stack) {
  NodeId node = CallTree::kRoot;
  for (const Routine* routine : stack) node = tree.Child(node, *routine);
  return tree[node];
}

// Go keeps the running goroutine there (cmd/compile/abi-internal.md).
std::optional<std::uint64_t> R14Of(const Attr& attr, const Sample& sample) {
  constexpr std::uint64_t kBit = std::uint64_t{1} << 22;  // PERF_REG_X86_R14
  const auto index = static_cast<std::size_t>(std::popcount(attr.sample_regs_user & (kBit - 1)));
  if ((attr.sample_regs_user & kBit) == 0) return std::nullopt;
  return index < sample.user_regs.values.size() ? sample.user_regs.values[index] : 0;
}

}  // namespace

// Builds the window's tree, and times the function's other calls beside it.
class TriggerWindow::Follower final : public TreeBuilder {
 public:
  Follower(TriggerWindow& view, const ThreadInfo& thread)
      : TreeBuilder(view.window_),
        view_(view),
        thread_(thread),
        timer_(view.times_.Observe(thread)) {}

  void Enter(const Routine& routine, PerfTime time) override {
    timer_->Enter(routine, time);
    TreeBuilder::Enter(routine, time);
    if (!Seen(time)) return;
    if (view_.last_calls_.size() == kLastCalls) view_.last_calls_.pop_back();
    view_.last_calls_.push_front({&routine, time});
  }
  void Join(const Routine& routine, PerfTime time) override {
    timer_->Join(routine, time);
    TreeBuilder::Join(routine, time);
  }
  void Reveal(const Routine& routine, PerfTime time) override {
    timer_->Reveal(routine, time);
    TreeBuilder::Reveal(routine, time);
    Seen(time);
  }
  void Leave(PerfTime time, bool cut_short) override {
    if (view_.trigger_.goroutine != 0) NoteEnd(time);
    timer_->Leave(time, cut_short);
    TreeBuilder::Leave(time, cut_short);
  }
  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    timer_->Spend(activity, from, to);
    const bool on_thread = !suspended_ && view_.Concerns(thread_.tid);
    concerned_ |= on_thread;
    if (on_thread || view_.trigger_.goroutine != 0) TreeBuilder::Spend(activity, from, to);
    if (on_thread) Seen(from);
  }
  void Suspend(PerfTime /*time*/) override { suspended_ = true; }
  void Resume(PerfTime time) override {
    suspended_ = false;
    resumed_ = time;
  }
  void Guess() override {
    timer_->Guess();
    guessed_ |= view_.window_.Holds(resumed_);
  }

  void Pass(std::span<const Branch> branches) override { timer_->Pass(branches); }

  void Close() override {
    timer_->Close();
    if (view_.trigger_.goroutine != 0) {
      if (nearest_end_ >= view_.nearest_end_) return;
      view_.nearest_end_ = nearest_end_;
      view_.guessed_ = guessed_;
      view_.traced_.Clear();
    } else if (!concerned_ && !view_.Concerns(thread_.tid)) {
      return;
    }
    view_.traced_.Merge(tree());
    if (last_node_ == CallTree::kRoot || last_seen_ < view_.last_seen_) return;
    view_.comm_ = thread_.comm;
    view_.last_seen_ = last_seen_;
    view_.last_stack_.clear();
    for (NodeId at = last_node_; at != CallTree::kRoot; at = tree()[at].parent) {
      view_.last_stack_.push_back(tree()[at].routine);
    }
    std::ranges::reverse(view_.last_stack_);
  }

 private:
  // Whether this is the thread that fired, before it did.
  bool Seen(PerfTime time) {
    if (thread_.tid != view_.trigger_.tid || time > view_.window_.to) return false;
    last_node_ = innermost();
    last_seen_ = time;
    return true;
  }

  // A trace does not name goroutines. The one that fired left the function there and then.
  void NoteEnd(PerfTime time) {
    const Trigger& trigger = view_.trigger_;
    if (thread_.tid != trigger.tid || !view_.times_.IsWanted(*tree()[innermost()].routine)) return;
    nearest_end_ =
        std::min(nearest_end_, std::max(time, trigger.time).ns - std::min(time, trigger.time).ns);
  }

  TriggerWindow& view_;
  const ThreadInfo& thread_;
  std::unique_ptr<StackObserver> timer_;
  NodeId last_node_ = CallTree::kRoot;
  PerfTime last_seen_;
  PerfTime resumed_;
  std::uint64_t nearest_end_ = UINT64_MAX;
  bool suspended_ = false;
  bool concerned_ = false;  // It has run on the trigger's thread.
  bool guessed_ = false;
};

TriggerWindow::TriggerWindow(Analysis& analysis, Trigger trigger)
    : analysis_(analysis),
      trigger_(std::move(trigger)),
      window_{std::min(trigger_.start, trigger_.time), trigger_.time},
      times_(analysis, trigger_.function) {
  times_.Exclude(trigger_.tid, window_);
  analysis.Reach(trigger_.time);  // A thread that is off the CPU stays so until then.
}

std::unique_ptr<StackObserver> TriggerWindow::Observe(const ThreadInfo& thread) {
  return std::make_unique<Follower>(*this, thread);
}

void TriggerWindow::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  const Attr& attr = analysis_.session().events[event.event].attr;
  const bool switches =
      analysis_.sched().IsSwitch(event.event) ||
      (attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_CONTEXT_SWITCHES);
  if (switches ? sample.callchain.empty() : KindOf(attr) != SampleKind::kCounter) return;

  const bool ours = IsOfTrigger(event);
  const Stack stack = Complete(event, ours && window_.Holds(sample.time));
  if (!ours || !window_.Holds(sample.time)) {
    NodeOf(elsewhere_, stack);
  } else if (!switches) {
    samples_time_ &= IsClock(attr);
    NodeOf(sampled_, stack).self[Activity::kRunning] += std::max<std::uint64_t>(sample.period, 1);
  }
  if (switches) switched_out_in_[sample.tid] = ours ? stack : Stack();
  if (sample.tid == trigger_.tid && sample.time <= window_.to && sample.time >= last_seen_) {
    comm_ = ThreadName(analysis_.tasks(), sample.tid, sample.time);
    last_stack_.assign(stack.begin(), stack.end());
    last_seen_ = sample.time;
  }
}

bool TriggerWindow::IsOfTrigger(const SampleEvent& event) {
  if (trigger_.goroutine == 0) return Concerns(event.sample.tid);
  if (event.sample.pid != trigger_.pid) return false;
  const auto goroutine = R14Of(analysis_.session().events[event.event].attr, event.sample);
  if (goroutine) return goroutine == trigger_.goroutine;
  lacks_goroutines_ = true;
  return std::ranges::any_of(analysis_.StackOf(event),
                             [&](const Routine* frame) { return times_.IsWanted(*frame); });
}

// During the slow call the function is on the stack, whether or not the sample reaches up to it.
TriggerWindow::Stack TriggerWindow::Complete(const SampleEvent& event, bool in_call) {
  const std::span<const Routine* const> stack = analysis_.StackOf(event);
  if (!event.stack_cut || trigger_.start.ns == 0 || trigger_.function.empty()) {
    return {stack.begin(), stack.end()};
  }
  const auto recorded = stack.subspan(1);
  if (std::ranges::any_of(recorded,
                          [&](const Routine* frame) { return times_.IsWanted(*frame); })) {
    return {recorded.begin(), recorded.end()};
  }
  Stack whole = in_call ? CallersAbove(event.sample, *recorded.front()) : Stack{stack.front()};
  whole.insert(whole.end(), recorded.begin(), recorded.end());
  return whole;
}

const TriggerWindow::Stack& TriggerWindow::CallersAbove(const Sample& sample,
                                                        const Routine& outermost) {
  constexpr std::size_t kMaxSearches = 16;  // Each reads a file's symbols, and much of its code.
  const auto [found, added] = above_.try_emplace(&outermost);
  Stack& callers = found->second;
  if (!added) return callers;
  std::uint64_t address = sample.ip;
  ForEachFrame(sample, [&](const ChainFrame& frame) {
    if (frame.address != 0) address = frame.address - (frame.interrupted ? 0 : 1);
  });
  MissingCallers missing;
  if (above_.size() <= kMaxSearches) {
    missing = FindMissingCallers(analysis_.tasks(), analysis_.symbols(), sample.pid,
                                 trigger_.function, address);
  }
  for (const Function* function : missing.path) {
    callers.push_back(&analysis_.routines().Of(*function));
    if (callers.size() > 1 && std::ranges::count(inferred_, callers.back()) == 0) {
      inferred_.push_back(callers.back());
    }
  }
  if (callers.empty() || !missing.whole) callers.push_back(&analysis_.Label(kCutStack));
  return callers;
}

void TriggerWindow::OnInterval(const ThreadInterval& interval) {
  const bool ours =
      trigger_.goroutine != 0 ? !switched_out_in_[interval.tid].empty() : Concerns(interval.tid);
  if (!ours || interval.activity == Activity::kRunning) return;
  const std::uint64_t overlap = window_.Overlap(interval.from, interval.to);
  if (overlap == 0) return;
  Stack& stack = switched_out_in_[interval.tid];
  if (stack.empty()) stack.push_back(&analysis_.Label("[off the CPU, with no stack recorded]"));
  NodeOf(sampled_, stack).self[interval.activity] += overlap;
}

// Samples tell shares. One thread's running time is what its time off the CPU leaves of `seen`.
void TriggerWindow::ScaleSamples(std::uint64_t seen) {
  const Spent total = sampled_.Totals()[CallTree::kRoot];
  const std::uint64_t periods = total[Activity::kRunning];
  const std::uint64_t running = seen - std::min(seen, total.sum() - periods);
  if (periods == 0) return;
  for (NodeId id = 0; id < sampled_.size(); ++id) {
    std::uint64_t& share = sampled_[id].self[Activity::kRunning];
    share = static_cast<std::uint64_t>(__uint128_t{share} * running / periods);
  }
}

// No thread tells of a goroutine's waits, so they are what its samples leave of `seen`.
void TriggerWindow::AddParkedTime(std::uint64_t seen) {
  const std::uint64_t known = sampled_.Totals()[CallTree::kRoot].sum();
  if (known >= seen || !samples_time_) return ScaleSamples(seen);
  const Stack parked{&analysis_.Label("[goroutine parked]")};
  NodeOf(sampled_, parked).self[Activity::kBlocked] += seen - known;
}

// Takes the function and its callers off every stack. A stack may lack the function, after a tail
// call or in a leaf without a frame; it then loses what is known to be a caller.
CallTree TriggerWindow::BelowFunction(const CallTree& tree, const CallTree& also_known) {
  const bool timed = trigger_.start.ns != 0;
  const auto is_function = [&](const Routine& routine) {
    return timed && times_.IsWanted(routine);
  };
  std::set<const Routine*> callers;
  for (const CallTree* known : {&tree, &also_known}) {
    for (NodeId id = 1; id < known->size(); ++id) {
      const Routine& routine = *(*known)[id].routine;
      if (!is_function(routine) && routine.name != "main" && routine.name != "start_thread")
        continue;
      for (NodeId at = id; at != CallTree::kRoot; at = (*known)[at].parent) {
        if ((*known)[at].routine->name != kCutStack) callers.insert((*known)[at].routine);
      }
    }
  }

  CallTree below;
  std::vector<NodeId> place(tree.size(), CallTree::kRoot);
  std::vector<bool> inside(tree.size());
  for (const NodeId id : tree.TopDown()) {
    const CallTree::Node& node = tree[id];
    inside[id] = inside[node.parent] || is_function(*node.routine);
    const bool is_caller = !inside[node.parent] && place[node.parent] == CallTree::kRoot &&
                           callers.contains(node.routine);
    if (!is_caller) place[id] = below.Child(place[node.parent], *node.routine);
    below[place[id]].self += node.self;
    below[place[id]].count += node.count;
  }
  return below;
}

Explanation TriggerWindow::Explain() {
  Explanation explanation{.function = trigger_.start.ns != 0 ? trigger_.function : "",
                          .trigger = trigger_,
                          .inferred = inferred_,
                          .coverage = analysis_.coverage()};
  explanation.sampled = explanation.coverage.trace.branches == 0;
  const PerfTime first = window_.Clamp(explanation.coverage.first);
  CallRecord& call = explanation.slowest;
  call.thread = {trigger_.pid, trigger_.tid, -1,
                 comm_.empty() ? ThreadName(analysis_.tasks(), trigger_.tid, kEndOfTime) : comm_};
  call.start = trigger_.start.ns != 0 ? window_.from : first;
  call.duration = window_.to.ns - call.start.ns;

  if (explanation.sampled) {
    const std::uint64_t seen = call.duration - std::min(call.duration, trigger_.missing_ns);
    if (trigger_.goroutine != 0) {
      AddParkedTime(seen);
      explanation.coverage.notes.emplace_back(
          lacks_goroutines_
              ? "The samples lack the register R14, so those of other goroutines in the same "
                "function are counted too."
              : "A goroutine counts as parked while no sample has it: it sleeps, waits for a "
                "thread, or is in the runtime or in C. A trace shows where.");
    } else if (trigger_.start.ns != 0) {
      ScaleSamples(seen);
    }
    call.callees = BelowFunction(sampled_, elsewhere_);
    explanation.slow_paths = FindSlowPaths(call.callees, BelowFunction(elsewhere_, sampled_), true);
  } else {
    if (trigger_.start.ns != 0) explanation.typical = times_.Typical(/*not_slowest=*/false);
    call.callees = BelowFunction(traced_, {});
    call.guessed = guessed_;
    explanation.slow_paths = FindSlowPaths(
        call.callees, explanation.typical != nullptr ? explanation.typical->callees : CallTree(),
        false);
    if (const CallRecord* typical = explanation.typical) {
      explanation.divergences = FindDivergences({times_.excluded_path(), call.duration},
                                                {typical->path, typical->duration},
                                                analysis_.tasks(), analysis_.symbols());
    }
  }

  explanation.coverage.tree_limit = traced_.hit_limit() || sampled_.hit_limit();

  // After a slow call they would only show it returning.
  if (explanation.function.empty()) {
    explanation.stack.assign(last_stack_.rbegin(), last_stack_.rend());
    explanation.last_seen = last_seen_;
    explanation.last_calls.assign(last_calls_.begin(), last_calls_.end());
  }
  return explanation;
}

}  // namespace auxreel

#include "decoder/analysis/analysis.h"

#include <set>
#include <variant>

#include <fmt/core.h>

#include "base/units.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

// Tells several views of one stack.
class ObserverList final : public StackObserver {
 public:
  ObserverList(const std::vector<StackObserverFactory*>& views, const ThreadInfo& thread) {
    for (StackObserverFactory* view : views) observers_.push_back(view->Observe(thread));
  }

  void Enter(const Routine& routine, PerfTime time) override { Tell(&Base::Enter, routine, time); }
  void Join(const Routine& routine, PerfTime time) override { Tell(&Base::Join, routine, time); }
  void Reveal(const Routine& routine, PerfTime time) override {
    Tell(&Base::Reveal, routine, time);
  }
  void Leave(PerfTime time, bool cut_short) override { Tell(&Base::Leave, time, cut_short); }
  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    Tell(&Base::Spend, activity, from, to);
  }
  void Suspend(PerfTime time) override { Tell(&Base::Suspend, time); }
  void Resume(PerfTime time) override { Tell(&Base::Resume, time); }
  void Rename() override { Tell(&Base::Rename); }
  void Close() override { Tell(&Base::Close); }

 private:
  using Base = StackObserver;

  template <typename Method, typename... Args>
  void Tell(Method method, const Args&... args) {
    for (const auto& observer : observers_) ((*observer).*method)(args...);
  }

  std::vector<std::unique_ptr<StackObserver>> observers_;
};

std::optional<std::string> NoteOnOtherCpus(const Session& session) {
  std::set<std::int32_t> cpus;
  for (const EventInfo& event : session.events) {
    if (event.attr.context_switch == 0 && !event.name.starts_with("sched:sched_switch")) continue;
    for (const EventInstance& instance : event.instances) cpus.insert(instance.cpu);
  }
  if (cpus.empty() || cpus.contains(-1) || cpus.size() >= session.cpus_online) return std::nullopt;
  return fmt::format(
      "Switches are recorded on {} of {} CPUs. A thread that seems off the CPU may run on another.",
      cpus.size(), session.cpus_online);
}

}  // namespace

Analysis::Analysis(const TaskTable& tasks, Symbolizer& symbols, const LossLedger& ledger,
                   ViewOptions options)
    : tasks_(tasks),
      symbols_(symbols),
      ledger_(ledger),
      options_(std::move(options)),
      routines_(tasks),
      source_lines_(tasks),
      states_(sched_, *this),
      calls_(tasks, symbols, routines_, *this),
      range_(options_.window) {}

void Analysis::OnSession(const Session& session) {
  session_ = &session;
  coverage_.emulated = session.emulated;
  other_cpus_ = NoteOnOtherCpus(session);
  coverage_.snapshot = session.pt && session.pt->snapshot;
  may_have_branches_ = std::ranges::any_of(session.events, [](const EventInfo& event) {
    return KindOf(event.attr) == SampleKind::kBranch;
  });
  sched_.OnSession(session);
  calls_.OnSession(session);
  for (const auto& listener : listeners_) listener->OnSession(session);
}

// A lone view's observer is called directly, since this is the hot path.
std::unique_ptr<StackObserver> Analysis::Observe(const ThreadInfo& thread) {
  if (stack_views_.size() == 1) return stack_views_.front()->Observe(thread);
  return std::make_unique<ObserverList>(stack_views_, thread);
}

void Analysis::OnSideband(const SidebandEvent& event) {
  Saw(event.sideband.id.time);
  states_.OnSideband(event);
  const auto* comm = std::get_if<CommRecord>(&event.sideband.body);
  if (comm != nullptr && !Selects({comm->pid, comm->tid, event.sideband.id.time})) {
    calls_.Forget(comm->tid);
  }
  calls_.OnSideband(event);
  for (const auto& listener : listeners_) listener->OnSideband(event);
}

void Analysis::OnSample(const SampleEvent& event) {
  Saw(event.sample.time);
  states_.OnSample(event);
  if (!Selects(event.sample)) return;
  if (!stack_views_.empty() && KindOf(session_->events[event.event].attr) == SampleKind::kBranch) {
    calls_.OnSample(event);
    return;
  }
  ++coverage_.samples;
  has_timeless_samples_ |= !session_->events[event.event].attr.Has(PERF_SAMPLE_TIME);
  for (const auto& listener : listeners_) listener->OnSample(event);
}

void Analysis::OnBranches(const BranchRun& run) {
  if (run.branches.empty() || stack_views_.empty()) return;
  Saw(run.branches.front().time);
  Saw(run.branches.back().time);
  if (Selects({run.pid, run.tid, run.branches.front().time})) calls_.OnBranches(run);
}

void Analysis::OnChange(std::int32_t tid, Activity activity, PerfTime since) {
  calls_.OnChange(tid, activity, since);
  for (const auto& listener : listeners_) listener->OnChange(tid, activity, since);
}

void Analysis::OnInterval(const ThreadInterval& interval) {
  if (interval.unwoken && Selects({.tid = interval.tid, .time = interval.to})) ++unwoken_sleeps_;
  calls_.OnInterval(interval);
  for (const auto& listener : listeners_) listener->OnInterval(interval);
}

void Analysis::OnWakeup(const Sample& waker, std::int32_t woken_tid) {
  for (const auto& listener : listeners_) listener->OnWakeup(waker, woken_tid);
}

bool Analysis::Selects(const SampleId& id) const {
  if (options_.threads.empty()) return true;
  const auto pid = id.pid >= 0 ? id.pid : tasks_.PidOf(id.tid, OrLatest(id.time)).value_or(-1);
  return TakesThread(options_.threads, tasks_, pid, id.tid, id.time);
}

void Analysis::OnGap(const Gap& gap) {
  calls_.OnGap(gap);
  for (const auto& listener : listeners_) listener->OnGap(gap);
}

Result<> Analysis::Flush() {
  AUXREEL_TRY(CheckOptions(/*ended=*/false));
  for (const auto& listener : listeners_) AUXREEL_TRY(listener->Flush());
  return {};
}

Result<> Analysis::Finish(const LossLedger& ledger) {
  states_.EndAll(coverage_.last);
  AUXREEL_TRY(calls_.Finish(ledger));
  AUXREEL_TRY(CheckOptions(/*ended=*/true));
  for (const auto& listener : listeners_) AUXREEL_TRY(listener->Finish(ledger));
  return {};
}

Result<> Analysis::CheckOptions(bool ended) const {
  const TraceCoverage& trace = calls_.coverage();
  const bool only_samples =
      coverage_.samples > 0 && trace.branches == 0 && (ended || !may_have_branches_);
  if ((options_.inlined || options_.srcline) && trace.branches > 0) {
    return Fail(ErrorKind::kUsage,
                "{} is for the stacks of samples, and this is a trace, whose calls are not split "
                "by line.\nMake samples of a raw trace with --itrace=i1000ig, or select a sampled "
                "event with --event.",
                options_.inlined ? "--inline" : "--srcline");
  }
  if (options_.wall && only_samples) {
    return Fail(
        ErrorKind::kUsage,
        "--cost wall needs a trace: samples are taken only while a thread runs.\n"
        "Record with -e intel_pt//u or --emulate; or with --sched, for 'auxreel timechart'.");
  }
  if (options_.itrace && (coverage_.samples > 0 || trace.branches > 0) && !session_->pt) {
    return Fail(ErrorKind::kUsage,
                "--itrace says how to decode a raw trace, and this recording has none.\n"
                "Leave it out; --event selects among its events.");
  }
  if (ended && options_.from && coverage_.first.ns != 0 && range_.from > coverage_.last) {
    return Fail("--from is past the end of the recording, which lasts {}.",
                FormatDuration(std::chrono::nanoseconds(coverage_.Offset(coverage_.last))));
  }
  const bool timeless = has_timeless_samples_ || (ended && trace.timeless);
  if (timeless && (options_.from || options_.to || (options_.wall && trace.timeless))) {
    return Fail(ErrorKind::kUsage,
                "{} needs times, and this recording's events have none.\nLeave it out.",
                options_.from ? "--from"
                : options_.to ? "--to"
                              : "--cost wall");
  }
  return {};
}

Coverage Analysis::coverage() const {
  Coverage coverage = coverage_;
  coverage.trace = calls_.coverage();
  coverage.losses = ledger_;
  coverage.losses.cut_stacks += coverage.trace.doubts.cut;
  const bool shows_states = std::ranges::any_of(listeners_, &AnalysisListener::ShowsStates);
  if (unwoken_sleeps_ > 0 && (shows_states || coverage.trace.spent[Activity::kBlocked] > 0)) {
    coverage.notes.push_back(
        fmt::format("No wake-up is recorded for {}, so \"blocked\" includes the wait for a CPU.",
                    Counted(unwoken_sleeps_, "sleep")));
  }
  if (other_cpus_ && (shows_states || coverage.trace.branches > 0)) {
    coverage.notes.push_back(*other_cpus_);
  }
  if (lineless_samples_ > 0) {
    coverage.notes.push_back(
        fmt::format("No line or inlined function is known for {}: the code has no DWARF.",
                    Counted(lineless_samples_, "sample")));
  }
  return coverage;
}

Selection Analysis::Select(const Routine& routine, const Selection& caller) const {
  if (options_.code.empty()) return {true};
  if (routine.function != nullptr) {
    return {options_.code.TakesFunction(*routine.function), routine.dso()};
  }
  const bool named = routine.role == Routine::Role::kInlined &&
                     options_.code.TakesFunction({.name = routine.name, .dso = caller.dso});
  return {caller.taken || named, caller.dso};
}

void Analysis::Saw(PerfTime time) {
  if (time.ns == 0 || time == kEndOfTime) return;
  Reach(time);
  if (coverage_.first.ns != 0) return;
  coverage_.first = time;
  const auto after = [&](std::chrono::nanoseconds offset) {
    return PerfTime{time.ns + static_cast<std::uint64_t>(offset.count())};
  };
  if (options_.from) range_.from = range_.Clamp(after(*options_.from));
  if (options_.to) range_.to = range_.Clamp(after(*options_.to));
}

void Analysis::PushFrame(const Sample& sample, std::uint64_t address) {
  if ((options_.inlined || options_.srcline) && !IsGuestMode(sample.misc)) {
    const std::span<const SourceFrame> frames = source_lines_.At(sample.pid, address);
    if (stack_.empty() && frames.empty()) ++lineless_samples_;
    if (options_.srcline && stack_.empty() && !frames.empty()) {
      stack_.push_back(&Label(fmt::format("{}:{}", frames.front().file, frames.front().line)));
    }
    for (const SourceFrame& frame : frames) {
      if (options_.inlined && !frame.inlined_function.empty()) {
        stack_.push_back(&routines_.Label(frame.inlined_function, Routine::Role::kInlined));
      }
    }
  }
  stack_addresses_.resize(stack_.size());
  stack_addresses_.push_back(IsGuestMode(sample.misc) ? 0 : address);
  stack_.push_back(&routines_.Of(*symbols_.Resolve(sample, address).function));
}

std::span<const Routine* const> Analysis::StackOf(const SampleEvent& event) {
  const Sample& sample = event.sample;
  stack_.clear();
  stack_addresses_.clear();
  bool has_user_frame = false;
  ForEachFrame(sample, [&](const ChainFrame& frame) {
    if (frame.address == 0) return;
    has_user_frame |= !IsKernelAddress(frame.address);
    if (frame.foreign) {
      stack_.push_back(&routines_.Of(symbols_.function(0)));
    } else {
      PushFrame(sample, frame.interrupted ? frame.address
                                          : symbols_.CallSiteOf(sample.pid, frame.address,
                                                                OrLatest(sample.time)));
    }
  });
  if (stack_.empty()) {
    has_user_frame = !IsKernelAddress(sample.ip);
    PushFrame(sample, sample.ip);
  }
  const Attr& attr = session_->events[event.event].attr;
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) != 0 &&
      !sample.branch_stack.empty()) {
    if (!has_user_frame) PushFrame(sample, sample.branch_stack.front().to);
    for (const BranchEntry& call : sample.branch_stack) PushFrame(sample, call.from);
  }
  if (event.stack_cut) stack_.push_back(&Label(kCutStack));
  stack_addresses_.resize(stack_.size());
  std::ranges::reverse(stack_addresses_);
  std::ranges::reverse(stack_);
  return stack_;
}

bool IsClock(const Attr& attr) {
  return attr.type == PERF_TYPE_SOFTWARE &&
         (attr.config == PERF_COUNT_SW_CPU_CLOCK || attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

bool IsNamed(const Routine& routine, std::string_view wanted) {
  return routine.name == wanted || (routine.named() && IsNamed(*routine.function, wanted));
}

void DecodeForCallStacks(DecodeOptions& decode) {
  // Whatever the letters say, a call must not be timed across a gap.
  decode.itrace.errors = true;
  decode.itrace.hide_overflow = decode.itrace.hide_lost = false;
  decode.gaps_between_snapshots = true;
  decode.resume_early = true;
}

}  // namespace auxreel

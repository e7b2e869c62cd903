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
  void Pass(std::span<const Branch> branches) override { Tell(&Base::Pass, branches); }
  void Suspend(PerfTime time) override { Tell(&Base::Suspend, time); }
  void Resume(PerfTime time) override { Tell(&Base::Resume, time); }
  void Guess() override { Tell(&Base::Guess); }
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
      inlined_code_(tasks, symbols, routines_, source_lines_),
      states_(sched_, *this),
      calls_(tasks, symbols, routines_, *this),
      range_(options_.window),
      following_{.careful = options_.careful,
                 .counted = options_.instructions ? &range_ : nullptr} {
  calls_.set_options(following_);
}

void Analysis::Serve(AnalysisListener& view, StackObserverFactory* stacks) {
  const std::optional<Detail> needs = view.Needs();
  if (stacks != nullptr) {
    if (options_.inlined && !view.FindsInlinedCalls()) {
      stacks = &splitters_.emplace_back(inlined_code_, *stacks, needs == Detail::kEveryBranch);
    }
    stack_views_.push_back(stacks);
    detail_ = std::max(detail_, std::optional(needs.value_or(Detail::kCalls)));
    following_.every_branch |= options_.inlined || needs == Detail::kEveryBranch;
    calls_.set_options(following_);
  } else if (needs) {
    branch_views_.push_back(&view);
    detail_ = std::max(detail_, needs);
  }
}

void Analysis::Configure(DecodeOptions& decode) {
  const bool has_range =
      options_.from || options_.to || range_.from.ns != 0 || range_.to != kEndOfTime;
  if (has_range) decode.satisfied = [this] { return satisfied_; };
  Itrace& itrace = decode.itrace;
  if (!detail_ || !itrace.branches || itrace.calls || itrace.returns) return;
  following_.raw_has_jumps = true;
  calls_.set_options(following_);
  if (options_.careful || options_.inlined) return;

  if (detail_ == Detail::kCounts && !has_range && !options_.itrace) {
    decode.counts = this;
    itrace.branches = false;
  } else if (!following_.every_branch && branch_views_.empty()) {
    decode.function_extent = [&symbols = symbols_](const Mapping& mapping, std::uint64_t address) {
      return symbols.ExtentOf(mapping, address);
    };
    decode.time_marks = !options_.instructions || has_range;
  }
}

void Analysis::OnSession(const Session& session) {
  session_ = session;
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
  if (!Reads(event.sideband.id.time)) return;
  states_.OnSideband(event);
  const auto* comm = std::get_if<CommRecord>(&event.sideband.body);
  if (comm != nullptr && !Selects({comm->pid, comm->tid, event.sideband.id.time})) {
    calls_.Forget(comm->tid);
  }
  calls_.OnSideband(event);
  for (const auto& listener : listeners_) listener->OnSideband(event);
}

void Analysis::OnSample(const SampleEvent& event) {
  if (!Reads(event.sample.time)) return;
  states_.OnSample(event);
  if (!Selects(event.sample)) return;
  if (detail_ && KindOf(session_.events[event.event].attr) == SampleKind::kBranch) {
    calls_.OnSample(event);
    const Sample& sample = event.sample;
    if (branch_views_.empty() || IsGuestMode(sample.misc)) return;
    const Branch branch = BranchOf(event, symbols_);
    for (AnalysisListener* view : branch_views_) {
      view->OnBranches({event.event, sample.cpu, sample.pid, sample.tid, {&branch, 1}});
    }
    return;
  }
  if (options_.window.Holds(event.sample.time)) ++coverage_.samples;
  has_timeless_samples_ |= !session_.events[event.event].attr.Has(PERF_SAMPLE_TIME);
  for (const auto& listener : listeners_) listener->OnSample(event);
}

// A run is cut at the horizon, so that where reading stops does not depend on how runs were cut.
void Analysis::OnBranches(const BranchRun& run) {
  BranchRun part = run;
  for (auto rest = run.branches; detail_ && !rest.empty() && Reads(rest.front().time);
       rest = rest.subspan(part.branches.size())) {
    part.branches = rest;
    if (rest.back().time > horizon_) {
      part.branches = {rest.begin(),
                       std::ranges::upper_bound(rest.subspan(1), horizon_, {}, &Branch::time)};
    }
    Saw(part.branches.back().time);
    if (!Selects({run.pid, run.tid, rest.front().time})) {
      calls_.Skip(run.pid);
      continue;
    }
    calls_.OnBranches(part);
    for (AnalysisListener* view : branch_views_) view->OnBranches(part);
  }
}

bool Analysis::WantsIndirectJumps() const {
  return std::ranges::any_of(listeners_, &AnalysisListener::WantsIndirectJumps);
}

bool Analysis::Takes(std::int32_t pid, std::int32_t tid, PerfTime time) {
  return Selects({pid, tid, time});
}

void Analysis::OnCounts(const CodeCounts& counts) {
  Saw(counts.last);
  if (counts.first.ns != 0) coverage_.first = std::min(coverage_.first, counts.first);
  TraceCoverage& trace = coverage_.trace;
  trace.timeless = counts.last.ns == 0;
  trace.times_ignored = trace.has_jumps = true;
  for (const BlockCount& block : counts.blocks)
    trace.instructions += block.instructions * block.count;
  for (const EdgeCount& edge : counts.edges) trace.branches += edge.taken ? edge.count : 0;
  trace.spent[Activity::kRunning] = trace.instructions;
  for (const auto& listener : listeners_) listener->OnCounts(counts);
}

// Past the range, reading goes on only while a view or a thread needs it. Each time that one does,
// the next question comes twice as far out.
bool Analysis::Reads(PerfTime time) {
  if (satisfied_) return false;
  Saw(time);
  if (time <= horizon_ || time == kEndOfTime) return true;
  horizon_.ns = time.ns + std::min(time.ns - range_.to.ns, kEndOfTime.ns - time.ns);
  satisfied_ =
      !calls_.IsBehind(range_.to) &&
      std::ranges::none_of(listeners_, [&](const auto& view) { return view->Awaits(time); });
  return !satisfied_;
}

const TraceCoverage& Analysis::trace_coverage() const {
  return coverage_.trace.instructions > 0 ? coverage_.trace : calls_.coverage();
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
  if (satisfied_) return;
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
  if (satisfied_) calls_.StopAt(coverage_.last);
  AUXREEL_TRY(calls_.Finish(ledger));
  AUXREEL_TRY(CheckOptions(/*ended=*/true));
  for (const auto& listener : listeners_) AUXREEL_TRY(listener->Finish(ledger));
  return {};
}

Result<> Analysis::CheckOptions(bool ended) const {
  const TraceCoverage& trace = trace_coverage();
  const bool only_samples =
      coverage_.samples > 0 && trace.branches == 0 && (ended || !may_have_branches_);
  if (options_.srcline && trace.branches > 0) {
    return Fail(ErrorKind::kUsage,
                "--srcline is for the stacks of samples, and this is a trace, whose calls are not "
                "split by line.\nMake samples of a raw trace with --itrace=i1000ig, or select a "
                "sampled event with --event; 'auxreel annotate' shows a function's lines.");
  }
  if (options_.inlined && ended && trace.branches > 0 && !trace.has_jumps) {
    return Fail(ErrorKind::kUsage,
                "--inline needs every branch, and this trace has only calls and returns.\n"
                "Record it raw, or with --itrace=be.");
  }
  if (options_.wall && only_samples) {
    return Fail(
        ErrorKind::kUsage,
        "--cost wall needs a trace: samples are taken only while a thread runs.\n"
        "Record with -e intel_pt//u or --emulate; or with --sched, for 'auxreel timechart'.");
  }
  if (options_.instructions &&
      (trace.branches > 0 ? !session_.pt : only_samples && (ended || !session_.pt))) {
    return Fail(ErrorKind::kUsage,
                "--cost instructions needs a raw trace: {}.\n"
                "Record with 'auxreel capture -e intel_pt//u' or --emulate, without --itrace.",
                trace.branches > 0 ? "decoded branches do not say how many instructions ran"
                                   : "samples give no exact counts");
  }
  if (options_.itrace && (coverage_.samples > 0 || trace.branches > 0) && !session_.pt) {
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
  coverage.trace = trace_coverage();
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
  if (satisfied_) {
    coverage.notes.emplace_back(
        "The recording goes on, but was read only as far as the selected time needs.");
  }
  std::ranges::move(inlined_code_.Notes(), std::back_inserter(coverage.notes));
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
  horizon_ = range_.to;
}

// A capture may carry the inlined calls of a file whose lines are not to be had.
void Analysis::PushFrame(const Sample& sample, std::uint64_t address) {
  const bool innermost = stack_.empty();
  const bool on_host = !IsGuestMode(sample.misc);
  bool lacks_dwarf = false;
  if (options_.srcline && on_host && innermost) {
    const std::span<const SourceFrame> frames = source_lines_.At(sample.pid, address);
    lacks_dwarf = frames.empty();
    if (!lacks_dwarf)
      stack_.push_back(&Label(fmt::format("{}:{}", frames[0].file, frames[0].line)));
  }
  if (options_.inlined && on_host) {
    const InlinedCall* call = inlined_code_.CallAt(sample.pid, address);
    lacks_dwarf |= call == nullptr;
    for (; call != nullptr && call->depth > 0; call = call->caller) stack_.push_back(call->routine);
  }
  if (innermost && lacks_dwarf) ++lineless_samples_;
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
  const Attr& attr = session_.events[event.event].attr;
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

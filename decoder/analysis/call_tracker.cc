#include "decoder/analysis/call_tracker.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "decoder/analysis/traced_thread.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

constexpr unsigned kMoreThanAJump =
    branch_flag::kCall | branch_flag::kReturn | branch_flag::kTraceBegin | branch_flag::kTraceEnd;

// Every CPU has an idle task of its own, and all are thread 0. What is unknown goes by its CPU too.
std::int64_t KeyOf(std::int32_t tid, std::int32_t cpu) {
  return tid > 0 ? tid : -(std::int64_t{tid == 0 ? 1 : 2} << 32) + cpu;
}

}  // namespace

std::string ThreadName(const TaskTable& tasks, std::int32_t tid, PerfTime time) {
  const std::string_view comm = tasks.CommOf(tid, OrLatest(time));
  if (!comm.empty()) return std::string(comm);
  return tid == 0 ? "swapper" : ':' + std::to_string(tid);
}

Branch BranchOf(const SampleEvent& event, Symbolizer& symbols) {
  const Sample& sample = event.sample;
  Branch branch{sample.ip, sample.addr, event.flags, event.instruction_length, 1, sample.time};
  if (branch.flags != 0) return branch;
  // `perf inject` keeps no flags, which leaves the addresses to go by.
  const Symbol target = symbols.Resolve(sample, sample.addr);
  const bool leaves = target.function != symbols.Resolve(sample, sample.ip).function;
  branch.flags = branch.from == 0            ? branch_flag::kTraceBegin
                 : branch.to == 0            ? branch_flag::kTraceEnd
                 : branch.to == target.start ? branch_flag::kCall
                 : leaves                    ? branch_flag::kReturn
                                             : branch_flag::kBranch;
  return branch;
}

CallTracker::CallTracker(const TaskTable& tasks, Symbolizer& symbols, Routines& routines,
                         StackObserverFactory& observers)
    : tasks_(tasks),
      symbols_(symbols),
      targets_(tasks, symbols, routines),
      observers_(observers),
      untraced_callers_(routines.Label("[callers not traced]")),
      handover_(tasks, [this](const BranchRun& run) { Follow(run); }) {}

CallTracker::~CallTracker() = default;

void CallTracker::set_options(const Options& options) {
  options_ = options;
  coverage_.times_ignored = options.counted != nullptr;
}

void CallTracker::OnSession(const Session& session) {
  coverage_.has_jumps |= session.pt && options_.raw_has_jumps;
  handover_.set_traces_kernel(
      !session.pt || std::ranges::any_of(session.events, [&](const EventInfo& event) {
        return event.attr.type == session.pt->pmu_type && !event.attr.exclude_kernel;
      }));
  go_.OnSession(session);
  starts_untraced_ = session.pt && session.pt->snapshot;
  whole_cpus_ |= session.pt && session.pt->switches == SwitchSource::kCpuWide;
}

void CallTracker::OnSideband(const SidebandEvent& event) {
  handover_.OnSideband(event.sideband);
  const SidebandBody& body = event.sideband.body;
  if (const auto* comm = std::get_if<CommRecord>(&body)) {
    OnComm(*comm);
  } else if (const auto* exit = std::get_if<ExitRecord>(&body)) {
    OnExit(exit->tid);
  } else if (const auto* fork = std::get_if<ForkRecord>(&body)) {
    const Thread* earlier = Find(fork->tid);
    if (earlier != nullptr && earlier->exited) OnExit(fork->tid);
  } else if (const auto* change = std::get_if<SwitchRecord>(&body)) {
    OnSwitch(*change, event.sideband.id);
  }
}

void CallTracker::OnComm(const CommRecord& comm) {
  Thread* thread = Find(comm.tid);
  if (thread == nullptr) return;
  if (comm.exec) {
    Cut(thread);
    thread->state = Thread::State::kNew;
    thread->exited = thread->dead = false;
  }
  if (comm.name.empty() || comm.name == thread->info.comm) return;
  if (thread->state == Thread::State::kTracing) Settle(*thread);
  thread->info.comm = comm.name;
  thread->calls.MoveTo(thread->info);
  if (thread->go) thread->go->Rename();
}

void CallTracker::OnExit(std::int32_t tid) {
  Thread* thread = Find(tid);
  if (thread == nullptr) return;
  // The record is written in do_exit(), and a CPU's trace has the rest of that.
  const bool runs_on =
      whole_cpus_ && thread->in_kernel() && thread->state == Thread::State::kTracing;
  if (std::exchange(thread->exited, true) || !runs_on) Forget(tid);
}

void CallTracker::Forget(std::int32_t tid) {
  Close(Find(tid));
  threads_.erase(tid);
}

void CallTracker::OnSwitch(const SwitchRecord& change, const SampleId& id) {
  whole_cpus_ |= change.cpu_wide;
  if (!change.out || id.cpu < 0 || threads_.empty()) return;
  Thread* thread = Find(KeyOf(id.tid, id.cpu));
  if (thread == nullptr) return;
  const bool missed_a_turn =
      ++thread->switches_unseen > 0 && thread->state == Thread::State::kSwitchedOut;
  if (CpuOf(id.cpu).untraced || missed_a_turn) Cut(thread);
}

void CallTracker::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  if (IsGuestMode(sample.misc)) return;
  const Branch branch = BranchOf(event, symbols_);
  has_samples_ = true;
  OnBranches({event.event, sample.cpu, sample.pid, sample.tid, {&branch, 1}});
}

void CallTracker::OnBranches(const BranchRun& run) {
  if (run.branches.empty()) return;
  coverage_.branches += run.branches.size();
  handover_.OnBranches(run);
}

void CallTracker::Follow(const BranchRun& run) {
  Thread& thread = ThreadOf(run);
  coverage_.timeless = run.branches.front().time.ns == 0 && thread.packet_time.ns == 0;
  if (run.cpu >= 0) TakeCpu(thread, run);
  thread.info.cpu = run.cpu;
  for (std::span<const Branch> rest = run.branches; !rest.empty();) {
    std::size_t taken = RunsPlainly(thread) ? AddPlain(thread, rest) : 0;
    if (taken == 0) Add(thread, rest[taken++]);
    rest = rest.subspan(taken);
  }
  if (thread.dead && thread.away()) {
    Close(&thread);
    threads_.erase(KeyOf(run.tid, run.cpu));
  }
}

// A CPU runs one thread at a time, and a thread runs on one CPU, whether or not the switch shows.
void CallTracker::TakeCpu(Thread& thread, const BranchRun& run) {
  Cpu& cpu = CpuOf(run.cpu);
  const std::int64_t key = KeyOf(run.tid, run.cpu);
  if (cpu.thread != key) {
    Thread* previous = Find(std::exchange(cpu.thread, key));
    if (previous != nullptr && previous->info.cpu == run.cpu) SwitchOut(*previous);
  }
  if (thread.info.cpu != run.cpu) SwitchOut(thread);
  if (std::exchange(cpu.untraced, false)) Cut(&thread);
  thread.cpu = &coverage_.cpus.try_emplace(run.cpu, run.branches.front().time).first->second;
  thread.cpu->last = run.branches.back().time;
}

void CallTracker::SwitchOut(Thread& thread) {
  if (thread.state != Thread::State::kTracing) return;
  if (thread.idle() && !coverage_.counts_instructions()) Spread(thread, thread.packet_time);
  Settle(thread);
  thread.state = Thread::State::kSwitchedOut;
  --thread.switches_unseen;
  if (thread.idle()) thread.calls.Suspend(thread.now);
}

// In the kernel a thread's trace goes on before the record of its switch in is written, so the
// interval that this ends has not come yet.
void CallTracker::ComeBack(Thread& thread, PerfTime time) {
  const bool timed = !coverage_.counts_instructions();
  time = std::max({timed ? time : thread.now, thread.now, PerfTime{1}});
  if (thread.cpu != nullptr && thread.in_kernel() && timed) {
    time = std::max(time, thread.cpu->busy_until);
  }
  if (thread.state == Thread::State::kSwitchedOut && thread.idle()) {
    thread.calls.Continue(time);
  } else if (thread.away() && timed) {
    const bool off_cpu = thread.scheduled != Activity::kRunning;
    Advance(thread, Activity::kUntraced, off_cpu ? std::min(thread.scheduled_since, time) : time);
    if (off_cpu) Advance(thread, thread.scheduled, time);
  } else if (thread.state == Thread::State::kLost && !thread.idle()) {
    coverage_.lost += time.ns - thread.now.ns;
  }
  thread.now = time;
  thread.switches_unseen = 0;
  thread.state = Thread::State::kTracing;
}

void CallTracker::OnGap(const Gap& gap) {
  if (gap.cause == GapCause::kRingFull) return;  // Records were lost, but no trace.
  handover_.Drop(gap.cpu);
  if (gap.tid < 0 && gap.cpu < 0) {
    for (const auto& [key, thread] : threads_) Cut(thread.get());
    return;
  }
  if (gap.tid >= 0) Cut(Find(KeyOf(gap.tid, gap.cpu)));
  if (gap.cpu < 0) return;
  Cpu& cpu = CpuOf(gap.cpu);
  Thread* last = Find(cpu.thread);
  if (gap.tid < 0 && last != nullptr && last->info.cpu == gap.cpu) Cut(last);
  cpu.untraced = gap.cause != GapCause::kNoCode && gap.cause != GapCause::kOverflow;
}

void CallTracker::OnChange(std::int32_t tid, Activity activity, PerfTime since) {
  Thread* thread = Find(tid);
  if (thread == nullptr) return;
  thread->scheduled = thread->exited ? Activity::kRunning : activity;
  thread->scheduled_since = since;
}

void CallTracker::OnInterval(const ThreadInterval& interval) {
  Thread* thread = Find(interval.tid);
  if (thread == nullptr || interval.activity == Activity::kRunning) return;
  if (coverage_.counts_instructions()) return;
  // The records are written while the thread runs. Where the trace shows that, it is the more
  // exact.
  const bool silent =
      thread->state == Thread::State::kTracing && thread->packet_time <= interval.from;
  if (!thread->away() && !silent) return;
  Settle(*thread);
  Advance(*thread, silent ? Activity::kRunning : Activity::kUntraced, interval.from);
  Advance(*thread, interval.activity, interval.to);
}

bool CallTracker::IsBehind(PerfTime time) const {
  return std::ranges::any_of(threads_, [&](const auto& entry) {
    return entry.second->state == Thread::State::kTracing && entry.second->packet_time <= time;
  });
}

void CallTracker::StopAt(PerfTime time) {
  for (const auto& [key, thread] : threads_) {
    if (thread->away() && !thread->idle()) ComeBack(*thread, time);
  }
}

Result<> CallTracker::Finish(const LossLedger& /*ledger*/) {
  for (const auto& [key, thread] : threads_) Close(thread.get());
  threads_.clear();
  return {};
}

CallTracker::Thread& CallTracker::ThreadOf(const BranchRun& run) {
  std::unique_ptr<Thread>& thread = threads_[KeyOf(run.tid, run.cpu)];
  if (!thread) {
    const std::string name = ThreadName(tasks_, run.tid, run.branches.front().time);
    thread = std::make_unique<Thread>(ThreadInfo{run.pid, run.tid, run.cpu, name}, observers_,
                                      untraced_callers_, coverage_.doubts);
  }
  return *thread;
}

CallTracker::Cpu& CallTracker::CpuOf(std::int32_t cpu) {
  return cpus_.try_emplace(cpu, Cpu{.untraced = starts_untraced_}).first->second;
}

CallTracker::Thread* CallTracker::Find(std::int64_t key) {
  const auto found = threads_.find(key);
  return found == threads_.end() ? nullptr : found->second.get();
}

void CallTracker::Add(Thread& thread, const Branch& branch) {
  QueueHeld(thread);
  if ((branch.flags & branch_flag::kTraceBegin) != 0) {
    Begin(thread, branch);
    return;
  }
  const auto goes_on = [&] {
    return InOneFunction(thread, branch.from, thread.position, branch.time);
  };
  if (thread.state == Thread::State::kSwitchedOut && goes_on()) {
    ComeBack(thread, branch.time);
  } else if (thread.state != Thread::State::kTracing) {
    Begin(thread, {.to = branch.from, .flags = branch_flag::kTraceBegin, .time = branch.time});
  }
  coverage_.has_jumps |= (branch.flags & kMoreThanAJump) == 0;
  if (!coverage_.has_jumps && !goes_on()) {
    thread.queue.push_back(
        {StepOf(thread, {.to = branch.from, .time = branch.time}, true), thread.instructions});
  }

  thread.instructions += branch.instructions;
  if (options_.every_branch) thread.queue.push_back({{branch}, thread.instructions});
  if (thread.idle() && !coverage_.counts_instructions()) {
    PassIdleTime(thread, branch.time);
  } else if (branch.time > IntervalEnd(thread)) {
    PassTime(thread, branch.time);
  }
  if (branch.to != 0) thread.position = branch.to;

  if (IsStep(thread, branch)) {
    const CallStep step = StepOf(thread, branch);
    thread.queue.push_back({step, thread.instructions});
    if (step.Has(branch_flag::kTraceEnd)) {
      Settle(thread);
      thread.state = Thread::State::kPaused;
    } else if (step.code->role == Routine::Role::kTaskSwitch && step.at_start && !step.far()) {
      SwitchOut(thread);
    }
  }
  // With no instructions since the packet, there is nothing to wait for.
  if (thread.instructions == 0 || thread.queue.size() >= kMaxQueued) Settle(thread);
}

// The first branch that is later than this ends the thread's interval. Where instructions are
// counted, times tell only where the counted range begins and ends.
PerfTime CallTracker::IntervalEnd(const Thread& thread) const {
  if (options_.counted == nullptr) return thread.packet_time;
  const auto [from, to] = *options_.counted;
  return thread.packet_time < from  ? PerfTime{from.ns - 1}
         : thread.packet_time <= to ? to
                                    : kEndOfTime;
}

void CallTracker::StartInterval(Thread& thread, PerfTime packet_time) const {
  thread.packet_time = packet_time;
  if (options_.counted == nullptr || packet_time < options_.counted->from) return;
  const bool past = packet_time > options_.counted->to;
  thread.now = std::max(thread.now, past ? PerfTime{kCounted.to.ns + 1} : kCounted.from);
}

// `latest` are plain branches that follow those which wait. The last of them has the new time.
void CallTracker::PassTime(Thread& thread, PerfTime until, std::span<const Branch> latest) {
  if (options_.counted != nullptr) {
    Settle(thread);
  } else {
    if (until > thread.now) {
      timed_ns_ += static_cast<double>(until.ns - thread.now.ns);
      timed_instructions_ += static_cast<double>(thread.instructions);
    }
    Spread(thread, until, latest);
  }
  StartInterval(thread, until);
}

// The last branches before a halt wait in a TNT packet that is not full, and so come with the time
// of the wake-up. An interval is therefore settled only once it is plain that no halt ended it.
void CallTracker::PassIdleTime(Thread& thread, PerfTime until) {
  const PerfTime before = std::exchange(thread.packet_time, std::max(thread.packet_time, until));
  if (!thread.halted) {
    if (until > before) Spread(thread, before);
    return;
  }
  Settle(thread);
  if (until <= thread.now) return;
  coverage_.idle += until.ns - thread.now.ns;
  thread.calls.Spend(Activity::kBlocked, std::exchange(thread.now, until), until);
}

void CallTracker::Begin(Thread& thread, const Branch& branch) {
  // It never ended, so a part is missing. Only a task's own trace ends while it is switched out.
  const bool own_trace = thread.in_kernel() && !whole_cpus_;
  if (thread.state == Thread::State::kTracing ||
      (thread.state == Thread::State::kSwitchedOut && !own_trace)) {
    Cut(&thread);
  }
  ComeBack(thread, branch.time);
  StartInterval(thread, branch.time);
  if (branch.to != 0) thread.position = branch.to;
  thread.queue.push_back({StepOf(thread, branch), thread.instructions});
}

bool CallTracker::InOneFunction(Thread& thread, std::uint64_t a, std::uint64_t b, PerfTime time) {
  const Routine* function = targets_.At(thread.space, a, time).code;
  return function == targets_.At(thread.space, b, time).code;
}

bool CallTracker::IsStep(Thread& thread, const Branch& branch) {
  return (branch.flags & kMoreThanAJump) != 0 ||
         !InOneFunction(thread, branch.from, branch.to, branch.time);
}

// Names go by the task table as it is now. A thread's own maps change only in a system call, which
// is no plain branch, so they are those that the branch ran with.
CallStep CallTracker::StepOf(Thread& thread, const Branch& branch, bool guessed) {
  const bool may_enter = branch.to != 0 && (branch.flags & branch_flag::kReturn) == 0 && !guessed;
  const CallTarget& target = may_enter ? targets_.WithEntry(thread.space, branch.to, branch.time)
                                       : targets_.At(thread.space, branch.to, branch.time);
  const Routine& code = *target.code;
  if (thread.idle() && !code.stub()) thread.halted = code.role == Routine::Role::kHalt;
  thread.dead |= code.role == Routine::Role::kTaskEnd;
  return {branch, &code, may_enter ? target.entry : &code, target.at_start, guessed, target.reach};
}

// Tells the observers of all the branches that wait, and then of `latest`.
void CallTracker::Spread(Thread& thread, PerfTime until, std::span<const Branch> latest) {
  Progress progress{{thread.now, until, thread.instructions}, thread.instructions_before_held};
  for (const auto& [step, instructions] : thread.queue) {
    if (step.code == nullptr) {
      thread.Pass(step.branch);
    } else {
      Take(thread, step, progress.pace.After(instructions));
    }
  }
  if (!thread.held.empty()) TakePlain(thread, thread.held, progress);
  TakePlain(thread, latest, progress);
  Advance(thread, Activity::kRunning, until);
  if (!has_samples_) coverage_.instructions += thread.instructions;
  thread.queue.clear();
  thread.held.clear();
  thread.instructions = thread.instructions_before_held = 0;
}

// For when no timing packet closes the interval. An estimate that overshoots is taken out of the
// intervals that follow.
void CallTracker::Settle(Thread& thread) {
  constexpr double kSlowestRate = 4;  // An idle CPU takes any time for its one instruction.
  const double rate =
      coverage_.counts_instructions() ? 1 : std::min(timed_ns_ / timed_instructions_, kSlowestRate);
  const auto span = static_cast<std::uint64_t>(rate * static_cast<double>(thread.instructions));
  Spread(thread, {thread.now.ns + span});
}

void CallTracker::Take(Thread& thread, const CallStep& step, PerfTime time) {
  Advance(thread, Activity::kRunning, time);
  if (step.code->role == Routine::Role::kGoRuntime && !thread.go) {
    thread.go = go_.Adopt(
        thread.info, thread.calls,
        {.timed = !coverage_.counts_instructions(), .has_return_addresses = !has_samples_});
  }
  const std::uint64_t turn = thread.turn();
  thread.go ? thread.go->Take(step, thread.now) : thread.calls.Take(step, thread.now);
  if (options_.every_branch && (step.Has(branch_flag::kTraceBegin) || thread.turn() != turn)) {
    thread.Pass(
        {.to = step.branch.to, .flags = branch_flag::kTraceBegin, .time = step.branch.time});
  }
}

void CallTracker::Advance(Thread& thread, Activity activity, PerfTime until) {
  if (until <= thread.now) return;
  if (thread.go) {
    thread.go->Spend(activity, thread.now, until);
  } else {
    thread.calls.Spend(activity, thread.now, until);
  }
  Account(thread, activity, until);
}

void CallTracker::Account(Thread& thread, Activity activity, PerfTime until) {
  if (until <= thread.now) return;
  const std::uint64_t span = until.ns - std::exchange(thread.now, until).ns;
  coverage_.spent[activity] += span;
  if (activity == Activity::kRunning && thread.cpu != nullptr) {
    thread.cpu->traced += span;
    thread.cpu->busy_until = until;
  }
}

// What is missing of the thread may be a turn of any goroutine.
void CallTracker::Cut(Thread* thread) {
  if (thread == nullptr || thread->state == Thread::State::kNew) return;
  Close(thread);
  go_.Lose(thread->info.pid);
}

void CallTracker::Close(Thread* thread) {
  if (thread == nullptr || thread->state == Thread::State::kNew) return;
  Settle(*thread);
  if (const auto go = std::move(thread->go)) go->Cut(thread->now);
  thread->calls.Cut(thread->now);
  thread->state = Thread::State::kLost;
}

}  // namespace auxreel

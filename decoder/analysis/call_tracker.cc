#include "decoder/analysis/call_tracker.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

// More steps than this without a timing packet are timed by estimate.
constexpr std::size_t kMaxQueued = 1 << 15;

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

struct CallTracker::Thread {
  enum class State {
    kNew,
    kTracing,
    kPaused,       // Its trace has ended.
    kSwitchedOut,  // Its CPU's trace has gone on with another thread.
    kLost,
  };

  struct Queued {
    CallStep step;
    std::uint64_t instructions;  // From `now` up to and with this branch.
  };

  Thread(ThreadInfo who, CallTracker& tracker)
      : info(std::move(who)),
        calls(info, tracker.observers_, tracker.untraced_callers_, tracker.coverage_.doubts) {}

  [[nodiscard]] bool idle() const { return info.tid == 0; }
  [[nodiscard]] bool away() const {
    return state == State::kPaused || state == State::kSwitchedOut;
  }

  ThreadInfo info;
  ShadowStack calls;
  State state = State::kNew;
  TraceCoverage::Cpu* cpu = nullptr;
  Symbol position;  // The function that the last branch went to.
  bool in_kernel = false;
  bool halted = false;  // An idle task, in the code that puts its CPU to sleep.
  bool exited = false;  // By its record, which comes while it still runs.
  bool dead = false;    // It is leaving its CPU for the last time.

  Activity scheduled = Activity::kRunning;  // What the scheduler's records last said.
  PerfTime scheduled_since;
  int switches_unseen = 0;  // Records of a switch out, less those in its trace. Either comes first.

  PerfTime now;          // As far as the observers have been told.
  PerfTime packet_time;  // That of the queued steps.
  std::vector<Queued> queue;
  std::uint64_t instructions = 0;  // Since `now`.
};

CallTracker::CallTracker(const TaskTable& tasks, Symbolizer& symbols, Routines& routines,
                         StackObserverFactory& observers)
    : tasks_(tasks),
      symbols_(symbols),
      routines_(routines),
      observers_(observers),
      untraced_callers_(routines.Label("[callers not traced]")),
      handover_(tasks, [this](const BranchRun& run) { Follow(run); }) {}

CallTracker::~CallTracker() = default;

void CallTracker::OnSession(const Session& session) {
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
  thread->calls.Rename();
}

void CallTracker::OnExit(std::int32_t tid) {
  Thread* thread = Find(tid);
  if (thread == nullptr) return;
  // The record is written in do_exit(), and a CPU's trace has the rest of that.
  const bool runs_on = whole_cpus_ && thread->in_kernel && thread->state == Thread::State::kTracing;
  if (std::exchange(thread->exited, true) || !runs_on) Forget(tid);
}

void CallTracker::Forget(std::int32_t tid) {
  Cut(Find(tid));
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
  Branch branch{sample.ip, sample.addr, event.flags, event.instruction_length, 1, sample.time};
  if (branch.flags == 0) {
    // `perf inject` keeps no flags, which leaves the addresses to go by.
    const Symbol target = symbols_.Resolve(sample, sample.addr);
    const bool leaves = target.function != symbols_.Resolve(sample, sample.ip).function;
    branch.flags = branch.from == 0            ? branch_flag::kTraceBegin
                   : branch.to == 0            ? branch_flag::kTraceEnd
                   : branch.to == target.start ? branch_flag::kCall
                   : leaves                    ? branch_flag::kReturn
                                               : branch_flag::kBranch;
  }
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
  for (const Branch& branch : run.branches) Add(thread, branch);
  if (thread.dead && thread.away()) {
    Cut(&thread);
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
  if (thread.idle()) Spread(thread, thread.packet_time);
  Settle(thread);
  thread.state = Thread::State::kSwitchedOut;
  --thread.switches_unseen;
  if (thread.idle()) thread.calls.Suspend(thread.now);
}

// In the kernel a thread's trace goes on before the record of its switch in is written, so the
// interval that this ends has not come yet.
void CallTracker::ComeBack(Thread& thread, PerfTime time) {
  time = std::max({time, thread.now, PerfTime{1}});
  if (thread.cpu != nullptr && thread.in_kernel && !coverage_.timeless)
    time = std::max(time, thread.cpu->busy_until);
  if (thread.state == Thread::State::kSwitchedOut && thread.idle()) {
    thread.calls.Continue(time);
  } else if (thread.away() && !coverage_.timeless) {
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
  if (thread == nullptr || interval.activity == Activity::kRunning || coverage_.timeless) return;
  // The records are written while the thread runs. Where the trace shows that, it is the more
  // exact.
  const bool silent =
      thread->state == Thread::State::kTracing && thread->packet_time <= interval.from;
  if (!thread->away() && !silent) return;
  Settle(*thread);
  Advance(*thread, silent ? Activity::kRunning : Activity::kUntraced, interval.from);
  Advance(*thread, interval.activity, interval.to);
}

Result<> CallTracker::Finish(const LossLedger& /*ledger*/) {
  for (const auto& [key, thread] : threads_) Cut(thread.get());
  threads_.clear();
  return {};
}

CallTracker::Thread& CallTracker::ThreadOf(const BranchRun& run) {
  std::unique_ptr<Thread>& thread = threads_[KeyOf(run.tid, run.cpu)];
  if (!thread) {
    const std::string name = ThreadName(tasks_, run.tid, run.branches.front().time);
    thread = std::make_unique<Thread>(ThreadInfo{run.pid, run.tid, run.cpu, name}, *this);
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
  if ((branch.flags & branch_flag::kTraceBegin) != 0) {
    Begin(thread, branch);
    return;
  }
  const auto resolve = [&](std::uint64_t address) {
    return symbols_.Resolve(thread.info.pid, address, OrLatest(branch.time));
  };
  if (thread.state == Thread::State::kSwitchedOut &&
      resolve(branch.from).function == thread.position.function) {
    ComeBack(thread, branch.time);
  } else if (thread.state != Thread::State::kTracing) {
    Begin(thread, {.to = branch.from, .flags = branch_flag::kTraceBegin, .time = branch.time});
  }
  const bool jump = (branch.flags & kMoreThanAJump) == 0;
  coverage_.has_jumps |= jump;
  if (!coverage_.has_jumps) {
    const Symbol source = resolve(branch.from);
    if (source.function != thread.position.function) {
      Queue(thread, {.to = branch.from, .time = branch.time}, source, true);
    }
  }

  thread.instructions += branch.instructions;
  if (thread.idle()) {
    PassIdleTime(thread, branch.time);
  } else if (branch.time > thread.packet_time) {
    PassTime(thread, branch.time);
  }

  // Most branches stay in their function, and so only count instructions.
  if (jump && branch.to - thread.position.start < thread.position.function->size) return;
  const Symbol target = resolve(branch.to);
  if (jump && target.function == thread.position.function) return;
  Queue(thread, branch, target);
  const CallStep& step = thread.queue.back().step;
  if (step.Has(branch_flag::kTraceEnd)) {
    Settle(thread);
    thread.state = Thread::State::kPaused;
  } else if (step.code->role == Routine::Role::kTaskSwitch && step.at_start && !step.far()) {
    SwitchOut(thread);
  } else if (thread.queue.size() >= kMaxQueued) {
    Settle(thread);
  }
}

void CallTracker::PassTime(Thread& thread, PerfTime until) {
  thread.packet_time = until;
  if (until > thread.now) {
    timed_ns_ += static_cast<double>(until.ns - thread.now.ns);
    timed_instructions_ += static_cast<double>(thread.instructions);
  }
  Spread(thread, until);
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
  const bool own_trace = thread.in_kernel && !whole_cpus_;
  if (thread.state == Thread::State::kTracing ||
      (thread.state == Thread::State::kSwitchedOut && !own_trace)) {
    Cut(&thread);
  }
  ComeBack(thread, branch.time);
  thread.packet_time = branch.time;
  Queue(thread, branch, symbols_.Resolve(thread.info.pid, branch.to, OrLatest(branch.time)));
}

// Names are looked up now, while the task table is as of this branch.
void CallTracker::Queue(Thread& thread, const Branch& branch, const Symbol& target, bool guessed) {
  const Routine& code = routines_.Of(*target.function);
  const bool may_enter = branch.to != 0 && (branch.flags & branch_flag::kReturn) == 0 && !guessed;
  const Routine& entry =
      code.bounded() || !may_enter
          ? code
          : routines_.CalledAt(*target.function, thread.info.pid, branch.to, OrLatest(branch.time));
  const bool at_start = code.bounded() && branch.to == target.start;
  thread.queue.push_back({{branch, &code, &entry, at_start, guessed}, thread.instructions});
  thread.position = target;
  if (branch.to != 0) thread.in_kernel = IsKernelAddress(branch.to);
  if (!code.stub()) thread.halted = code.role == Routine::Role::kHalt && thread.idle();
  thread.dead |= code.role == Routine::Role::kTaskEnd;
}

void CallTracker::Spread(Thread& thread, PerfTime until) {
  const PerfTime from = thread.now;
  const std::uint64_t span = std::max(from, until).ns - from.ns;
  const double rate = static_cast<double>(span) /
                      static_cast<double>(std::max<std::uint64_t>(thread.instructions, 1));
  for (const auto& [step, instructions] : thread.queue) {
    const auto offset = static_cast<std::uint64_t>(rate * static_cast<double>(instructions));
    Advance(thread, Activity::kRunning, {from.ns + std::min(offset, span)});
    thread.calls.Take(step, thread.now);
  }
  Advance(thread, Activity::kRunning, until);
  thread.queue.clear();
  thread.instructions = 0;
}

// For when no timing packet closes the interval. An estimate that overshoots is taken out of the
// intervals that follow.
void CallTracker::Settle(Thread& thread) {
  constexpr double kSlowestRate = 4;  // An idle CPU takes any time for its one instruction.
  const double rate =
      coverage_.timeless ? 1 : std::min(timed_ns_ / timed_instructions_, kSlowestRate);
  const auto span = static_cast<std::uint64_t>(rate * static_cast<double>(thread.instructions));
  Spread(thread, {thread.now.ns + span});
}

void CallTracker::Advance(Thread& thread, Activity activity, PerfTime until) {
  if (until <= thread.now) return;
  const std::uint64_t span = until.ns - thread.now.ns;
  coverage_.spent[activity] += span;
  if (activity == Activity::kRunning && thread.cpu != nullptr) {
    thread.cpu->traced += span;
    thread.cpu->busy_until = until;
  }
  thread.calls.Spend(activity, std::exchange(thread.now, until), until);
}

void CallTracker::Cut(Thread* thread) {
  if (thread == nullptr || thread->state == Thread::State::kNew) return;
  Settle(*thread);
  thread->calls.Cut(thread->now);
  thread->state = Thread::State::kLost;
}

}  // namespace auxreel

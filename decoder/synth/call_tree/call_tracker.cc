#include "decoder/synth/call_tree/call_tracker.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "decoder/synth/sample_kind.h"

namespace auxreel {
namespace {

// More steps than this without a timing packet are timed by estimate.
constexpr std::size_t kMaxQueued = 1 << 15;

constexpr unsigned kMoreThanAJump =
    branch_flag::kCall | branch_flag::kReturn | branch_flag::kTraceBegin | branch_flag::kTraceEnd;

// Every CPU has an idle task of its own, and all are thread 0.
std::int64_t KeyOf(std::int32_t tid, std::int32_t cpu) {
  return tid > 0 ? tid : -(std::int64_t{1} << 32) + cpu;
}

}  // namespace

std::string ThreadName(const TaskTable& tasks, std::int32_t tid, PerfTime time) {
  const std::string_view comm = tasks.CommOf(tid, OrLatest(time));
  if (!comm.empty()) return std::string(comm);
  return tid == 0 ? "swapper" : ':' + std::to_string(tid);
}

struct CallTracker::Thread {
  enum class State { kNew, kTracing, kPaused, kLost };

  struct Queued {
    CallStep step;
    std::uint64_t instructions;  // From `now` up to and with this branch.
  };

  Thread(ThreadInfo who, StackObserverFactory& observers)
      : info(std::move(who)), calls(info, observers) {}

  ThreadInfo info;
  ThreadCalls calls;
  State state = State::kNew;
  TraceCoverage::Cpu* cpu = nullptr;
  Symbol position;  // The function that the last branch went to.

  PerfTime now;          // As far as the observers have been told.
  PerfTime packet_time;  // That of the queued steps.
  std::vector<Queued> queue;
  std::uint64_t instructions = 0;  // Since `now`.
};

CallTracker::CallTracker(const TaskTable& tasks, Symbolizer& symbols, Routines& routines,
                         StackObserverFactory& observers)
    : tasks_(tasks), symbols_(symbols), routines_(routines), observers_(observers) {}

CallTracker::~CallTracker() = default;

void CallTracker::OnSession(const Session& session) {
  starts_dark_ = session.pt && session.pt->snapshot;
  is_branch_.clear();
  for (const EventInfo& event : session.events) {
    is_branch_.push_back(KindOf(event.attr) == SampleKind::kBranch);
  }
}

void CallTracker::OnSideband(const SidebandEvent& event) {
  const SidebandBody& body = event.sideband.body;
  const SampleId& id = event.sideband.id;
  if (const auto* comm = std::get_if<CommRecord>(&body)) {
    Thread* thread = Find(comm->tid);
    if (thread == nullptr) return;
    if (comm->exec) {
      Cut(thread);
      thread->state = Thread::State::kNew;
    }
    if (!comm->name.empty()) thread->info.comm = comm->name;
  } else if (const auto* exit = std::get_if<ExitRecord>(&body)) {
    Cut(Find(exit->tid));
    threads_.erase(exit->tid);
  } else if (const auto* change = std::get_if<SwitchRecord>(&body)) {
    if (change->out && id.cpu >= 0 && !threads_.empty() && CpuOf(id.cpu).dark) Cut(Find(id.tid));
  }
}

void CallTracker::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  if (!is_branch_[event.event] || IsGuestMode(sample.misc)) return;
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
  Thread& thread = ThreadOf(run);
  coverage_.timeless = run.branches.front().time.ns == 0 && thread.packet_time.ns == 0;
  coverage_.branches += run.branches.size();
  if (run.cpu >= 0) {
    Cpu& cpu = CpuOf(run.cpu);
    cpu.thread = KeyOf(run.tid, run.cpu);
    if (std::exchange(cpu.dark, false)) Cut(&thread);
    thread.cpu = &coverage_.cpus.try_emplace(run.cpu, run.branches.front().time).first->second;
    thread.cpu->last = run.branches.back().time;
  }
  thread.info.cpu = run.cpu;
  for (const Branch& branch : run.branches) Add(thread, branch);
}

void CallTracker::OnGap(const Gap& gap) {
  if (gap.cause == GapCause::kRingFull) return;  // Records were lost, but no trace.
  if (gap.tid < 0 && gap.cpu < 0) {
    for (const auto& [key, thread] : threads_) Cut(thread.get());
    return;
  }
  if (gap.tid >= 0) Cut(Find(KeyOf(gap.tid, gap.cpu)));
  if (gap.cpu < 0) return;
  Cpu& cpu = CpuOf(gap.cpu);
  Thread* last = Find(cpu.thread);
  if (gap.tid < 0 && last != nullptr && last->info.cpu == gap.cpu) Cut(last);
  cpu.dark = gap.cause != GapCause::kNoCode && gap.cause != GapCause::kOverflow;
}

void CallTracker::OnInterval(const ThreadInterval& interval) {
  Thread* thread = Find(interval.tid);
  if (thread == nullptr || interval.activity == Activity::kRunning || coverage_.timeless) return;
  const bool paused = thread->state == Thread::State::kPaused;
  if (!paused && thread->state != Thread::State::kTracing) return;
  Settle(*thread);
  Advance(*thread, paused ? Activity::kUntraced : Activity::kRunning, interval.from);
  Advance(*thread, interval.activity, interval.to);
}

Result<> CallTracker::Finish(const Summary& /*summary*/) {
  for (const auto& [key, thread] : threads_) Cut(thread.get());
  threads_.clear();
  return {};
}

CallTracker::Thread& CallTracker::ThreadOf(const BranchRun& run) {
  std::unique_ptr<Thread>& thread = threads_[KeyOf(run.tid, run.cpu)];
  if (!thread) {
    const std::string name = ThreadName(tasks_, run.tid, run.branches.front().time);
    thread = std::make_unique<Thread>(ThreadInfo{run.pid, run.tid, run.cpu, name}, observers_);
  }
  return *thread;
}

CallTracker::Cpu& CallTracker::CpuOf(std::int32_t cpu) {
  return cpus_.try_emplace(cpu, Cpu{.dark = starts_dark_}).first->second;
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
  if (thread.state != Thread::State::kTracing) {
    Begin(thread, {.to = branch.from, .flags = branch_flag::kTraceBegin, .time = branch.time});
  }
  const auto resolve = [&](std::uint64_t address) {
    return symbols_.Resolve(thread.info.pid, address, OrLatest(branch.time));
  };
  const bool jump = (branch.flags & kMoreThanAJump) == 0;
  has_jumps_ |= jump;
  if (!has_jumps_) {
    const Symbol source = resolve(branch.from);
    if (source.function != thread.position.function) {
      Queue(thread, {.to = branch.from, .time = branch.time}, source, true);
    }
  }

  thread.instructions += branch.instructions;
  if (branch.time > thread.packet_time) {
    thread.packet_time = branch.time;
    if (branch.time > thread.now) {
      timed_ns_ += static_cast<double>(branch.time.ns - thread.now.ns);
      timed_instructions_ += static_cast<double>(thread.instructions);
    }
    Spread(thread, branch.time);
  }

  // Most branches stay in their function, and so only count instructions.
  if (jump && branch.to - thread.position.start < thread.position.function->size) return;
  const Symbol target = resolve(branch.to);
  if (jump && target.function == thread.position.function) return;
  Queue(thread, branch, target);
  if ((branch.flags & branch_flag::kTraceEnd) != 0) {
    Settle(thread);
    thread.state = Thread::State::kPaused;
  } else if (thread.queue.size() >= kMaxQueued) {
    Settle(thread);
  }
}

void CallTracker::Begin(Thread& thread, const Branch& branch) {
  if (thread.state == Thread::State::kTracing) Cut(&thread);  // It never ended: a part is missing.
  const PerfTime time = std::max({branch.time, thread.now, PerfTime{1}});
  if (thread.state == Thread::State::kPaused) Advance(thread, Activity::kUntraced, time);
  if (thread.state == Thread::State::kLost) coverage_.lost += time.ns - thread.now.ns;
  thread.now = time;
  thread.packet_time = branch.time;
  thread.state = Thread::State::kTracing;
  Queue(thread, branch, symbols_.Resolve(thread.info.pid, branch.to, OrLatest(branch.time)));
}

// Names are looked up now, while the task table is as of this branch.
void CallTracker::Queue(Thread& thread, const Branch& branch, const Symbol& target, bool guessed) {
  const Routine& code = routines_.Of(*target.function);
  const bool may_enter = branch.to != 0 && (branch.flags & branch_flag::kReturn) == 0 && !guessed;
  const Routine& entry =
      code.named() || !may_enter
          ? code
          : routines_.CalledAt(*target.function, thread.info.pid, branch.to, OrLatest(branch.time));
  const bool at_start = code.named() && branch.to == target.start;
  thread.queue.push_back({{branch, &code, &entry, at_start, guessed}, thread.instructions});
  thread.position = target;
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
  if (activity == Activity::kRunning && thread.cpu != nullptr) thread.cpu->traced += span;
  thread.calls.Spend(activity, std::exchange(thread.now, until), until);
}

void CallTracker::Cut(Thread* thread) {
  if (thread == nullptr || thread->state == Thread::State::kNew) return;
  Settle(*thread);
  thread->calls.Cut(thread->now);
  thread->state = Thread::State::kLost;
}

}  // namespace auxreel

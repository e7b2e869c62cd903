#include "decoder/analysis/timechart/builder.h"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <variant>

#include "base/text.h"
#include "base/units.h"
#include "decoder/pipeline/sample_kind.h"
#include "proto/perfdata/features.h"

namespace auxreel::timechart {
namespace {

using Kind = EventRole::Kind;

constexpr std::size_t kEventsBetweenCoarsenings = 20'000;
constexpr std::size_t kMaxSegments = 200'000;
constexpr std::size_t kMaxStacks = 20'000;
constexpr std::size_t kMaxFrames = 24;
constexpr std::size_t kMaxFrameName = 120;
constexpr std::int64_t kMaxCpu = 65'535;
constexpr std::int64_t kMaxKhz = 8'000'000;  // Above it are the placeholders of some drivers.

std::optional<std::int64_t> Number(const TracepointField* field, const Sample& sample) {
  return field != nullptr ? field->Number(sample.raw) : std::nullopt;
}

std::int32_t Int(const TracepointField* field, const Sample& sample) {
  return static_cast<std::int32_t>(Number(field, sample).value_or(-1));
}

// Nothing for a task that has ended.
std::optional<Paint> StateAfterSwitch(SchedSwitch::Reason reason) {
  using enum SchedSwitch::Reason;
  if (reason == kDead) return std::nullopt;
  return reason == kPreempted  ? Paint::kWaiting
         : reason == kSleeping ? Paint::kSleeping
                               : Paint::kBlocked;
}

Paint PaintOfCState(std::uint32_t state) {
  return state <= 1 ? Paint::kIdle : state <= 3 ? Paint::kDeeperIdle : Paint::kDeepestIdle;
}

std::uint64_t Nanoseconds(std::chrono::nanoseconds duration) {
  return static_cast<std::uint64_t>(duration.count());
}

}  // namespace

Builder::Builder(Analysis& analysis, Options options)
    : analysis_(analysis),
      options_(std::move(options)),
      events_until_coarsening_(kEventsBetweenCoarsenings),
      columns_(4 * options_.width) {}

void Builder::OnSession(const Session& session) {
  roles_.clear();
  for (std::size_t event = 0; event < session.events.size(); ++event) {
    const Tracepoint* tracepoint = analysis_.sched().TracepointOf(event);
    roles_.push_back(tracepoint != nullptr ? RoleOf(*tracepoint) : EventRole{});
    has_sched_switch_ |= analysis_.sched().IsSwitch(event);
  }
  chart_.has_io_events = std::ranges::count(roles_, Kind::kReturn, &EventRole::kind) > 0;
  chart_.cpus_by_topology = CpusByTopology(session);
  chart_.host.clear();
  for (const std::string& part : {session.hostname, session.os_release, CpuDescription(session)}) {
    if (!part.empty()) chart_.host += (chart_.host.empty() ? "" : ", ") + part;
  }
}

void Builder::OnSideband(const SidebandEvent& event) {
  const SampleId& id = event.sideband.id;
  Saw(id.time);
  if (const auto* exit = std::get_if<ExitRecord>(&event.sideband.body)) {
    if (task_states_.contains(exit->tid)) task_states_[exit->tid].exited = true;
  }
  if (const auto* fork = std::get_if<ForkRecord>(&event.sideband.body)) {
    const auto earlier = task_states_.find(fork->tid);
    if (earlier != task_states_.end() && earlier->second.exited) ++reused_ids_;
  }
  // No tracepoint may name it again: a task's own events end before its last switch.
  if (const auto* comm = std::get_if<CommRecord>(&event.sideband.body)) {
    if (chart_.tasks.contains(comm->tid)) Meet(comm->tid, comm->name);
  }
  const auto* change = std::get_if<SwitchRecord>(&event.sideband.body);
  if (change == nullptr || id.time.ns == 0 || id.tid < 0) return;
  if (!change->cpu_wide && !std::exchange(only_some_tasks_, true)) {
    // Strangers that events have named so far would seem to run, or to wait, for ever.
    for (auto& [tid, task] : task_states_) {
      const auto known = chart_.tasks.find(tid);
      if (known == chart_.tasks.end() || known->second.pid >= 0) continue;
      task.state.reset();
      known->second = {.comm = known->second.comm, .selected = known->second.selected};
    }
    for (auto& [number, cpu] : cpu_states_) cpu.task.reset();
  }
  Meet(id.tid).pid = id.pid;
  if (!change->out) {
    SwitchIn(id.tid, id.cpu, id.time);
  } else if (IsRunning(id.tid, id.cpu) || (id.tid != 0 && !task_states_[id.tid].state)) {
    // Otherwise the tracepoint has told of it already, and more exactly.
    SwitchOut(id.tid, id.cpu, id.time, change->preempted ? Paint::kWaiting : Paint::kSleeping, 0);
  }
}

void Builder::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  const EventRole& role = roles_[event.event];
  Saw(sample.time);
  if (sample.time.ns == 0 || IsGuestMode(sample.misc)) return;
  if (const auto change = analysis_.sched().SwitchOf(event)) return OnSwitch(*change, sample);
  if (const auto wakeup = analysis_.sched().WakeupOf(event)) return OnWoken(*wakeup, sample);
  switch (role.kind) {
    case Kind::kIdle:
    case Kind::kIdleEnd:
    case Kind::kFrequency:
      return OnPower(role, sample);
    case Kind::kCall:
      task_states_[sample.tid].call = {.from = sample.time,
                                       .paint = role.call_class,
                                       .subject = Int(role.value, sample),
                                       .stack = StackOf(sample)};
      return;
    case Kind::kReturn:
      return OnReturn(role, sample);
    case Kind::kNone:
      return;
  }
}

void Builder::OnSwitch(const SchedSwitch& change, const Sample& sample) {
  if (const std::int32_t previous = change.previous.tid; previous >= 0) {
    Task& task = Meet(previous, change.previous.comm);
    if (previous == sample.tid) task.pid = sample.pid;
    SwitchOut(previous, sample.cpu, sample.time, StateAfterSwitch(change.reason),
              previous == 0 ? 0 : StackOf(sample));
  }
  if (change.next.tid >= 0 && !only_some_tasks_) {
    Meet(change.next.tid, change.next.comm);
    SwitchIn(change.next.tid, sample.cpu, sample.time);
  }
}

void Builder::OnWoken(const SchedWakeup& wakeup, const Sample& sample) {
  const std::int32_t tid = wakeup.woken.tid;
  if (wakeup.early || tid <= 0 || (only_some_tasks_ && !chart_.tasks.contains(tid))) return;
  Task& task = Meet(tid, wakeup.woken.comm);
  if (range_.Holds(sample.time)) {
    task.wakeups.Add({.from = sample.time,
                      .to = sample.time,
                      .paint = Paint::kWakeup,
                      .subject = !wakeup.in_interrupt && sample.tid > 0 ? sample.tid : -1,
                      .stack = StackOf(sample)});
  }
  Open& state = task_states_[tid].state;
  if (state && (state->paint == Paint::kRunning || state->paint == Paint::kWaiting)) return;
  CloseState(tid, sample.time, true);
  state = {.from = sample.time, .paint = Paint::kWaiting};
}

void Builder::OnPower(const EventRole& role, const Sample& sample) {
  const std::int64_t number = Number(role.cpu, sample).value_or(sample.cpu);
  if (number < 0 || number > kMaxCpu) return;
  const auto cpu = static_cast<std::int32_t>(number);
  const std::int32_t level = Int(role.value, sample);
  if (role.kind == Kind::kFrequency) {
    if (level < 0 || level > kMaxKhz) return;
    CloseFrequency(cpu, sample.time, true);
    cpu_states_[cpu].frequency = {
        .from = sample.time, .paint = Paint::kFrequency, .subject = level};
    return;
  }
  CloseCState(cpu, sample.time, true);
  if (role.kind == Kind::kIdle && level >= 0) {
    cpu_states_[cpu].c_state = {.from = sample.time,
                                .paint = PaintOfCState(static_cast<std::uint32_t>(level)),
                                .subject = level};
  }
}

void Builder::OnReturn(const EventRole& role, const Sample& sample) {
  Open call = Close(task_states_[sample.tid].call, sample.time, latest_loss_);
  const auto result = Number(role.value, sample);
  if (!call || call->paint != role.call_class || !result || !range_.Holds(sample.time)) return;
  if (*result == -EAGAIN && options_.io_skip_eagain) return;

  Task& task = Meet(sample.tid);
  task.pid = sample.pid;
  IoTotals& totals = task.io_totals[role.call_class];
  ++totals.calls;
  totals.ns += call->duration();
  if (*result < 0) {
    constexpr std::int64_t kMaxErrno = 4095;
    ++totals.errors;
    if (*result == -EAGAIN) ++totals.eagain;
    call->paint = Paint::kError;
    call->error = static_cast<std::int32_t>(-std::max(*result, -kMaxErrno));
  } else if (role.returns_messages) {
    ++message_calls_;
  } else if (role.call_class != Paint::kSync && role.call_class != Paint::kPoll) {
    totals.bytes += static_cast<std::uint64_t>(*result);
    call->amount = static_cast<double>(*result);
  }
  task.io.AddOrJoin(*call, Nanoseconds(options_.io_merge_distance));
}

void Builder::OnGap(const Gap& gap) {
  // A gap in a trace says nothing of the events that we draw.
  const bool of_records = gap.cause == GapCause::kRingFull || gap.count > 0;
  if (!of_records) return;
  const PerfTime time = gap.time.ns != 0 ? gap.time : analysis_.last();
  Saw(time);
  latest_loss_ = time;
  (gap.cpu < 0 ? latest_loss_of_unknown_cpu_ : cpu_states_[gap.cpu].latest_loss) = time;
  if (range_.Holds(time) && time.ns != 0) {
    chart_.gaps.Add(
        {.from = time, .to = time, .paint = Paint::kGap, .amount = static_cast<double>(gap.count)});
  }
}

bool Builder::IsRunning(std::int32_t tid, std::int32_t cpu) {
  if (cpu >= 0) return cpu_states_[cpu].task && cpu_states_[cpu].task->subject == tid;
  const Open& state = task_states_[tid].state;
  return state && state->paint == Paint::kRunning;
}

void Builder::SwitchOut(std::int32_t tid, std::int32_t cpu, PerfTime time,
                        std::optional<Paint> next, std::uint32_t stack) {
  const bool was_running = IsRunning(tid, cpu);
  if (cpu >= 0) {
    Open& run = cpu_states_[cpu].task;
    if (!was_running) run.reset();
    if (run) run->stack = stack;
    CloseRun(cpu, time, true);
  }
  if (tid == 0) return;
  Open& state = task_states_[tid].state;
  if (!was_running) state.reset();
  if (state) state->stack = stack;
  CloseState(tid, time, true);
  if (next) state = {.from = time, .paint = *next, .stack = stack};
}

void Builder::SwitchIn(std::int32_t tid, std::int32_t cpu, PerfTime time) {
  if (IsRunning(tid, cpu)) return;  // A switch may come both as a tracepoint and as a record.
  if (range_.Holds(time)) {
    ++chart_.tasks[tid].switches;
    if (cpu >= 0) ++chart_.cpus[cpu].switches;
  }
  if (cpu >= 0) cpu_states_[cpu].task = {.from = time, .subject = tid};
  if (tid == 0) return;
  TaskState& task = task_states_[tid];
  if (task.state && task.state->paint == Paint::kRunning)
    task.state.reset();  // Its end is missing.
  if (task.state && task.state->paint != Paint::kWaiting && range_.Holds(time)) ++unwoken_;
  task.exited = task.exited && task.state;  // Or else its tid has been given out again.
  CloseState(tid, time, true);
  task.state = {.from = time, .subject = cpu};
}

Builder::Open Builder::Close(Open& open, PerfTime time, PerfTime latest_loss) {
  Open segment = std::exchange(open, std::nullopt);
  if (!segment || segment->from < latest_loss || time < segment->from || time < range_.from ||
      segment->from > range_.to) {
    return std::nullopt;
  }
  segment->from = std::max(segment->from, range_.from);
  segment->to = std::min(time, range_.to);
  return segment;
}

PerfTime Builder::LatestLoss(std::int32_t cpu) {
  if (cpu < 0) return latest_loss_;
  return std::max(cpu_states_[cpu].latest_loss, latest_loss_of_unknown_cpu_);
}

bool Builder::Highlights(std::int32_t tid, const Segment& run) {
  if (options_.highlight_longer) return run.duration() > Nanoseconds(*options_.highlight_longer);
  return !options_.highlight_name.empty() &&
         chart_.tasks[tid].comm.find(options_.highlight_name) != std::string::npos;
}

void Builder::CloseState(std::int32_t tid, PerfTime time, bool ends) {
  Open& open = task_states_[tid].state;
  if (!open) return;
  // Only a running task is tied to one CPU's records.
  const bool running = open->paint == Paint::kRunning;
  Open state = Close(open, time, LatestLoss(running ? open->subject : -1));
  if (!state) return;
  state->highlighted = running && Highlights(tid, *state);
  Task& task = chart_.tasks[tid];
  task.states.Add(*state);
  task.last_state = state->paint;
  (ends ? task.ns_by_state[static_cast<std::size_t>(state->paint)] : task.unfinished_ns) +=
      state->duration();
}

void Builder::CloseRun(std::int32_t cpu, PerfTime time, bool ends) {
  Open run = Close(cpu_states_[cpu].task, time, LatestLoss(cpu));
  if (!run) return;
  Cpu& totals = chart_.cpus[cpu];
  const std::uint64_t counted = ends ? run->duration() : 0;
  totals.unfinished_ns += run->duration() - counted;
  totals.last_state = run->subject == 0 ? Paint::kIdle : Paint::kRunning;
  if (run->subject == 0) {
    totals.idle_ns += counted;
    chart_.tasks[0].ns_by_state[static_cast<std::size_t>(Paint::kRunning)] += counted;
    return;
  }
  totals.running_ns += counted;
  run->highlighted = Highlights(run->subject, *run);
  totals.tasks.Add(*run);
}

void Builder::CloseCState(std::int32_t cpu, PerfTime time, bool ends) {
  const Open state = Close(cpu_states_[cpu].c_state, time, LatestLoss(cpu));
  if (!state) return;
  Cpu& totals = chart_.cpus[cpu];
  totals.c_states.Add(*state);
  if (ends) totals.ns_by_c_state[static_cast<std::uint32_t>(state->subject)] += state->duration();
}

void Builder::CloseFrequency(std::int32_t cpu, PerfTime time, bool ends) {
  // One CPU may announce the frequency of another.
  Open level = Close(cpu_states_[cpu].frequency, time, latest_loss_);
  if (!level) return;
  level->amount = static_cast<double>(level->duration()) * level->subject;
  Cpu& totals = chart_.cpus[cpu];
  totals.frequency.AddOrJoin(*level, 0);
  if (ends) totals.ns_by_khz[static_cast<std::uint32_t>(level->subject)] += level->duration();
}

// A name in a tracepoint is the task's at that moment, also for tasks that no COMM record tells of.
Task& Builder::Meet(std::int32_t tid, std::optional<std::string_view> name) {
  const auto [place, added] = chart_.tasks.try_emplace(tid);
  Task& task = place->second;
  if (added) task.pid = analysis_.tasks().PidOf(tid).value_or(-1);
  bool& named_by_kernel = task_states_[tid].named_by_kernel;
  named_by_kernel = named_by_kernel || name;
  if (tid == 0) name = "swapper";
  if (!name && !named_by_kernel) name = analysis_.tasks().CommOf(tid);
  if (!added && (!name || name->empty() || *name == task.comm)) return task;

  task.comm = name.value_or("");
  task.selected = task.selected || options_.processes.empty() ||
                  std::ranges::count(options_.processes, task.comm) > 0;
  return task;
}

std::uint32_t Builder::StackOf(const Sample& sample) {
  if (sample.callchain.empty()) return 0;
  std::string text;
  std::size_t frames = 0;
  ForEachFrame(sample, [&](const ChainFrame& frame) {
    if (++frames > kMaxFrames) return;
    std::string_view name;
    if (!frame.foreign) {
      const std::uint64_t inside =
          frame.interrupted
              ? frame.address
              : analysis_.symbols().CallSiteOf(sample.pid, frame.address, OrLatest(sample.time));
      name = analysis_.symbols().Resolve(sample, inside).function->name;
    }
    text += name.empty() ? fmt::format("{:#x}", frame.address) : name.substr(0, kMaxFrameName);
    text += '\n';
  });
  if (frames > kMaxFrames) text += "...\n";
  if (const auto known = stack_numbers_.find(text); known != stack_numbers_.end()) {
    return known->second;
  }
  if (chart_.stacks.size() == kMaxStacks) return 0;
  const auto number = static_cast<std::uint32_t>(chart_.stacks.size());
  stack_numbers_.emplace(chart_.stacks.emplace_back(std::move(text)), number);
  return number;
}

void Builder::Saw(PerfTime time) {
  if (time.ns == 0 || time == kEndOfTime) return;
  analysis_.Saw(time);  // For a gap, which the Analysis does not take as an event.
  if (range_.from.ns == 0) {
    range_.from.ns = time.ns + Nanoseconds(options_.from.value_or(std::chrono::nanoseconds(0)));
    if (options_.to) range_.to.ns = time.ns + Nanoseconds(*options_.to);
  }
  if (--events_until_coarsening_ == 0) KeepSmall();
}

void Builder::KeepSmall() {
  const PerfTime end = std::clamp(analysis_.last(), range_.from, std::max(range_.from, range_.to));
  std::size_t segments = 0;
  while (true) {
    segments = 0;
    const auto coarsen = [&](std::initializer_list<Lane*> lanes) {
      for (Lane* lane : lanes) {
        lane->Coarsen((end.ns - range_.from.ns) / columns_);
        segments += lane->size();
      }
    };
    coarsen({&chart_.gaps});
    for (auto& [tid, task] : chart_.tasks) coarsen({&task.states, &task.io, &task.wakeups});
    for (auto& [number, cpu] : chart_.cpus) coarsen({&cpu.tasks, &cpu.c_states, &cpu.frequency});
    if (segments <= kMaxSegments || columns_ == 1) break;
    columns_ /= 2;
  }
  // In proportion, so that the work stays linear in the number of events.
  events_until_coarsening_ =
      std::max(kEventsBetweenCoarsenings, (segments + chart_.tasks.size()) / 8);
}

Result<> Builder::Finish(const LossLedger& /*ledger*/) {
  const PerfTime end = analysis_.last();
  for (auto& [tid, task] : chart_.tasks) {
    if (!task_states_[tid].exited) CloseState(tid, end, false);
    task.selected =
        task.selected || std::ranges::any_of(options_.processes, [&](const auto& text) {
          const auto number = ParseUnsigned(text, 10);
          return number && (std::cmp_equal(*number, tid) || std::cmp_equal(*number, task.pid));
        });
  }
  for (const auto& [cpu, state] : cpu_states_) {
    if (state.task && !task_states_[state.task->subject].exited) CloseRun(cpu, end, false);
    CloseCState(cpu, end, false);
    CloseFrequency(cpu, end, false);
  }
  chart_.from = range_.from;
  chart_.to = std::max(range_.from, std::min(end, range_.to));
  chart_.coverage = analysis_.coverage();
  AddNotes();
  return {};
}

void Builder::AddNotes() {
  std::vector<std::string>& notes = chart_.coverage.notes;
  if (unwoken_ > 0) {
    notes.push_back(
        fmt::format("No wake-up is recorded for {}, so \"sleeping\" includes the wait for a CPU.",
                    Counted(unwoken_, "sleep")));
    if (!has_sched_switch_) {
      notes.emplace_back("Without sched_switch (--sched), time blocked on I/O counts as sleeping.");
    }
  }
  if (analysis_.other_cpus()) notes.push_back(*analysis_.other_cpus());
  if (reused_ids_ > 0) {
    notes.push_back(
        fmt::format("An id was given out again {}; tasks with one id share a row and totals.",
                    Counted(reused_ids_, "time")));
  }
  if (message_calls_ > 0) {
    notes.push_back(fmt::format("The bytes of {} to sendmmsg or recvmmsg are not known.",
                                Counted(message_calls_, "call")));
  }
  if (chart_.stacks.size() == kMaxStacks) {
    notes.push_back(
        fmt::format("Only the first {} back traces are kept.", FormatCount(kMaxStacks)));
  }
}

}  // namespace auxreel::timechart

#include "decoder/pt/reporter.h"

#include <algorithm>
#include <utility>

#include "decoder/trace/uprobe_page.h"

namespace auxreel::pt {
namespace {

// How long after the branch to __switch_to its record may be, by the trace's coarser time.
constexpr std::uint64_t kSwitchWindowNs = 10'000'000;

bool EntersUserSpace(const Branch& branch) {
  const bool from_outside =
      IsKernelAddress(branch.from) || (branch.flags & branch_flag::kTraceBegin) != 0;
  return from_outside && branch.to != 0 && !IsKernelAddress(branch.to);
}

// Whether much time may pass at this branch, or the process's maps may change.
bool LeavesOrComesBack(const Branch& branch) {
  return (branch.flags & (branch_flag::kSyscall | branch_flag::kInterrupt | branch_flag::kAsync |
                          branch_flag::kTraceBegin)) != 0;
}

}  // namespace

Reporter::Reporter(const Config& config, const StreamContext& context, BlockGraph& graph,
                   State& state, Decoded& out)
    : config_(config), context_(context), graph_(graph), state_(state), out_(out) {
  PerfTime known = context.known_until;
  if (config.switch_address != 0 && known != kEndOfTime) {
    known.ns -= std::min(known.ns, kSwitchWindowNs);
  }
  wait_from_ = ToTscBound(known);
  // Covers the instructions that a packet itself may add to an estimate.
  constexpr std::uint64_t kMargin = 1024;
  if (wait_from_.ticks != UINT64_MAX) wait_from_.ticks -= std::min(wait_from_.ticks, kMargin);
  const Thread before = state_.thread;
  out_.AddNote(before);
  LookUpThreadAndCode();
  if (state_.thread != before) MarkCounts();
}

void Reporter::Report(When when, std::uint32_t kinds, Branch at, Payloads* payloads) {
  const bool stays_in_function = (kinds & step_kind::kDirect) != 0 &&
                                 (at.flags & branch_flag::kCall) == 0 && config_.function_extent &&
                                 graph_.InOneFunction(SpaceAt(at.from), at.from, at.to);
  bool cycles_are_sound = !state_.cycles.has_cyc();
  if (when == When::kAtPacket) {
    TakeClock();
    cycles_are_sound |= state_.cycles.Settle();
  }
  if ((kinds & step_kind::kPsb) != 0 && state_.clock.last_tsc().ticks != 0) {
    state_.settled = state_.clock.last_tsc();
  }
  // The estimate takes a thread past the record of the switch or the exec that preceded it.
  Show(EntersUserSpace(at) ? Estimate(state_.settled, state_.retired_at_settled)
                           : std::max(state_.shown, state_.settled));
  at.time = config_.PerfTimeOf(state_.shown);

  if (state_.position.tells_interrupts && (kinds & step_kind::kIflag) == 0 &&
      !state_.position.interrupts_enabled) {
    at.flags |= branch_flag::kInterruptsDisabled;
  }
  if (std::exchange(state_.shown_ratio, state_.clock.ratio()) != state_.clock.ratio()) {
    kinds |= step_kind::kCbr;
  }
  if (config_.count_cycles || (kinds & config_.wanted_steps) != 0) {
    AddStep(kinds, at, cycles_are_sound || config_.approximate_ipc, payloads);
  }
  if ((kinds & step_kind::kPsb) != 0 || LeavesOrComesBack(at)) MarkCounts();
  if ((kinds & step_kind::kBranch) == 0) return;
  if (config_.counts) CountEdge(kinds, at);
  if ((at.flags & config_.wanted_branches) != 0) AddBranch(at, stays_in_function);
  if (config_.switch_address != 0) FollowSwitches(at);
}

void Reporter::AddStep(std::uint32_t kinds, const Branch& at, bool cycles_are_sound,
                       Payloads* payloads) {
  const std::uint64_t cycles =
      config_.approximate_ipc ? state_.cycles_at_settled : state_.cycles.settled();
  const bool has_ipc = (kinds & step_kind::kBranch) != 0 &&
                       (at.flags & config_.ipc_branches) != 0 && cycles_are_sound &&
                       std::exchange(state_.cycles_at_ipc, cycles) != cycles;
  if (has_ipc) kinds |= step_kind::kIpc;
  if ((kinds & config_.wanted_steps) == 0) return;
  Step step{.kinds = kinds,
            .at = at,
            .retired = state_.retired,
            .cycles = cycles,
            .cycles_are_sound = cycles_are_sound,
            .payloads = payloads != nullptr ? std::move(*payloads) : Payloads{}};
  step.payloads.cbr = state_.clock.cbr_payload();
  step.payloads.interrupts_enabled = state_.position.interrupts_enabled;
  out_.AddNote(std::move(step));
}

void Reporter::AddBranch(Branch branch, bool stays_in_function) {
  const bool marks_time =
      config_.time_marks && std::exchange(state_.branch_time, branch.time) != branch.time;
  if (stays_in_function && !marks_time) return;
  branch.instructions = static_cast<std::uint32_t>(
      state_.retired - std::exchange(state_.retired_at_branch, state_.retired));
  out_.AddBranch(branch);
}

void Reporter::MarkInstructions() {
  if (!config_.function_extent) return;
  if (state_.retired != state_.retired_at_branch) {
    const PerfTime time =
        state_.branch_time.ns != 0 ? state_.branch_time : config_.PerfTimeOf(state_.shown);
    AddBranch({.from = state_.position.ip, .to = state_.position.ip, .time = time}, false);
  }
  state_.branch_time = {};
}

void Reporter::Count(const Edge& edge) {
  const bool in_kernel =
      (edge.from == 0 || IsKernelAddress(edge.from)) && (edge.to == 0 || IsKernelAddress(edge.to));
  out_.AddNote(Counted{.pid = in_kernel ? TaskTable::kKernel : state_.thread.pid,
                       .code_as_of = LastMomentOf(in_kernel ? kernel_version_ : user_version_),
                       .until = config_.PerfTimeOf(state_.shown),
                       .edge = edge});
}

void Reporter::Count(const CodeSpace& space, std::shared_ptr<const RunBook> book,
                     std::span<const RunId> runs) {
  out_.AddNote(Counted{.pid = space.pid,
                       .code_as_of = space.as_of,
                       .until = config_.PerfTimeOf(state_.shown),
                       .book = std::move(book),
                       .first_run = out_.runs().size(),
                       .runs = runs.size(),
                       .edge = {.to = state_.position.ip}});
  out_.AddRuns(runs);
}

void Reporter::CountEdge(std::uint32_t kinds, const Branch& at) {
  constexpr std::uint16_t kContext = branch_flag::kInTransaction | branch_flag::kInterruptsDisabled;
  const auto flags = static_cast<std::uint16_t>(at.flags & ~kContext);
  if ((kinds & step_kind::kDirect) == 0 && !config_.CountsTargetsOf(flags)) return;
  Count({.from = at.from, .to = at.to, .flags = flags, .length = at.length, .taken = true});
}

void Reporter::MarkCounts() {
  if (config_.counts) out_.AddNote(CountMark{config_.PerfTimeOf(state_.shown)});
}

void Reporter::ReportFault(TraceError error, std::uint64_t ip) {
  MarkInstructions();
  TakeClock();
  const Tsc time = Estimate(state_.settled, state_.retired_at_settled);
  out_.AddNote(Fault{error, ip, config_.PerfTimeOf(time)});
  Show(time);
  if (config_.switch_address != 0 && IsKernelAddress(ip)) {
    state_.switches.lost = true;
    ChangeContext();
  }
}

void Reporter::ReportSkip(std::uint64_t bytes, bool is_gap, const Clock& clock) {
  const Tsc time = clock.now().ticks != 0 ? clock.now() : state_.shown;
  out_.AddNote(Skip{bytes, is_gap, config_.PerfTimeOf(time)});
}

void Reporter::ArriveInUserSpace() {
  TakeClock();
  Show(Estimate(state_.settled, state_.retired_at_settled));
}

void Reporter::Settle() {
  TakeClock();
  Show(std::max(state_.shown, state_.settled));
}

void Reporter::TakeClock() {
  state_.settled = state_.clock.now();
  state_.retired_at_settled = state_.retired_at_clock;
  state_.cycles_at_settled = state_.cycles.total();
}

bool Reporter::MustWait(const Clock& clock) {
  if (wait_from_.ticks == UINT64_MAX) return false;
  const Tsc latest = std::max(state_.shown, Estimate(clock.now(), state_.retired_at_clock));
  state_.awaited = clock.now();
  return latest >= wait_from_;
}

Tsc Reporter::context_valid_until() const { return std::min(wait_from_, next_change_tsc_); }

const CodeSpace& Reporter::SpaceAt(std::uint64_t address) {
  const bool kernel = IsKernelAddress(address);
  CodeSpace& space = kernel ? kernel_ : user_;
  if (space.id == 0 || space.mode != state_.position.mode) {
    space = graph_.SpaceOf(kernel ? TaskTable::kKernel : state_.thread.pid,
                           kernel ? kernel_version_ : user_version_, state_.position.mode);
  }
  return space;
}

bool Reporter::IsFilteredOut(std::uint64_t address) const {
  if (config_.filters.empty()) return false;
  const auto mapping = MappingAt(address);
  bool has_ranges = false;
  bool in_a_range = false;
  for (const AddressFilter& filter : config_.filters) {
    const bool inside = filter.file.empty()
                            ? address - filter.start < filter.size
                            : mapping && mapping->image->record().path == filter.file &&
                                  mapping->OffsetOf(address) - filter.start < filter.size;
    if (filter.stops && inside) return true;
    has_ranges |= !filter.stops;
    in_a_range |= inside;
  }
  return has_ranges && !in_a_range;
}

bool Reporter::IsUprobeSlot(std::uint64_t address) const {
  const auto mapping = MappingAt(address);
  return mapping && mapping->image->record().path == kUprobePageName;
}

std::optional<Mapping> Reporter::MappingAt(std::uint64_t address) const {
  return context_.tasks->MappingAt(state_.thread.pid, address, LastMomentOf(user_version_));
}

// Two cycles an instruction, at the core's frequency.
Tsc Reporter::Estimate(Tsc from, std::uint64_t retired_then) const {
  std::uint64_t ticks = 2 * (state_.retired - retired_then);
  if (state_.clock.ratio() != 0 && config_.max_non_turbo_ratio != 0) {
    ticks = ticks * config_.max_non_turbo_ratio / state_.clock.ratio();
  }
  return {from.ticks == 0 ? 0 : from.ticks + ticks};
}

// All ticks before the result are before `time`.
Tsc Reporter::ToTscBound(PerfTime time) const {
  if (!config_.time || time == kEndOfTime) return {UINT64_MAX};
  const bool before_first_tick = static_cast<std::int64_t>(time.ns - config_.time->zero) < 0;
  return time.ns == 0 || before_first_tick ? Tsc{} : config_.time->ToTsc(time);
}

void Reporter::Show(Tsc time) {
  if (!config_.time) return;
  if (std::exchange(state_.shown, time) > time) out_.AddNote(state_.thread);
  if (time >= next_change_tsc_ && config_.PerfTimeOf(time) >= next_change_) ChangeContext();
}

void Reporter::ChangeContext() {
  LookUpThreadAndCode();
  MarkCounts();
}

void Reporter::LookUpThreadAndCode() {
  // A later event can have an earlier time than an estimate gave, but what has passed stays passed.
  state_.looked_up_at = std::max(state_.looked_up_at, config_.PerfTimeOf(state_.shown));
  const PerfTime time = config_.time ? state_.looked_up_at : kEndOfTime;
  next_change_ = kEndOfTime;
  Thread thread = FindThread(time);
  if (thread.pid == -1 && thread.tid != -1) {
    const auto pid = context_.tasks->PidOf(thread.tid, time);
    thread.pid = pid ? *pid : context_.tasks->PidOf(thread.tid).value_or(-1);
  }
  if (std::exchange(state_.thread, thread) != thread) {
    MarkInstructions();
    out_.AddNote(thread);
  }

  user_version_ = context_.tasks->VersionOf(thread.pid, time);
  kernel_version_ = context_.tasks->VersionOf(TaskTable::kKernel, time);
  user_.id = kernel_.id = 0;
  next_change_ = std::min({next_change_, user_version_.until, kernel_version_.until});
  if (time.ns == 0) next_change_ = std::min(next_change_, PerfTime{1});
  next_change_tsc_ = ToTscBound(next_change_);
}

Thread Reporter::FindThread(PerfTime time) {
  if (context_.timeline == nullptr) return context_.owner;
  SwitchTracking& switches = state_.switches;
  const auto slices = context_.timeline->Around(std::max(time, switches.taken));
  if (slices.next != nullptr) next_change_ = slices.next->from;
  const CpuTimeline::TimeSlice* slice = slices.current;
  if (slice != nullptr && config_.switch_address != 0) {
    switches.deferred = slice->announced && slice->from > switches.taken && !switches.lost &&
                        switches.phase != SwitchTracking::Phase::kNotTracing;
    if (switches.deferred) {
      slice = slices.previous;
    } else {
      switches.taken = slice->from;
    }
  }
  migrations_ = slice != nullptr ? slice->migrations : 0;
  return slice != nullptr ? Thread{slice->pid, slice->tid} : context_.owner;
}

// A switch's record is written before the CPU switches, and the trace's time is coarse, so either
// may seem to come first. The thread changes at the branch.
void Reporter::FollowSwitches(const Branch& branch) {
  using enum SwitchTracking::Phase;
  constexpr std::uint16_t kNotTheSwitch = branch_flag::kConditional | branch_flag::kAsync |
                                          branch_flag::kInterrupt | branch_flag::kAbort;
  SwitchTracking& switches = state_.switches;
  if (context_.timeline == nullptr || switches.lost) return;
  if (branch.to != config_.switch_address || (branch.flags & kNotTheSwitch) != 0) {
    if (branch.to == 0) {
      switches.phase = kNotTracing;
    } else if (switches.phase == kNotTracing) {
      switches.phase = kJustBegun;
    }
    return;
  }
  const PerfTime time = std::max({state_.looked_up_at, branch.time, switches.taken});
  const auto slices = context_.timeline->Around(time);
  if (switches.deferred) {
    switches.taken = slices.current->from;
  } else if (switches.phase == kTracing && slices.next != nullptr && slices.next->announced &&
             slices.next->from.ns - time.ns < kSwitchWindowNs) {
    switches.taken = slices.next->from;
    state_.shown = std::max(state_.shown, ToTscBound(switches.taken));
  }
  switches.phase = kTracing;
  ChangeContext();
}

}  // namespace auxreel::pt

#include "kernel-iface/emulator/slot_drain.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/packet_encoder.h"
#include "kernel-iface/emulator/true_path.h"
#include "proto/event/events.h"

namespace auxreel::emulator {
namespace {

// How far a sweep moves the clock of a program that has been waiting since the previous one. The
// thread that wakes adds the real length of the wait.
constexpr std::uint64_t kIdleSweepTicks = 1000 * kTicksPerNanosecond;

bool HasDied(Slot& slot) {
  if (pthread_mutex_trylock(&slot.alive) == EBUSY) return false;
  pthread_mutex_consistent(&slot.alive);
  pthread_mutex_unlock(&slot.alive);
  return true;
}

const Checkpoint& LastCheckpoint(const Slot& slot) {
  return slot.checkpoints[slot.latest_checkpoint % 2];
}

}  // namespace

SlotDrain::Swept SlotDrain::Sweep() {
  Swept swept;
  const std::uint64_t watermark = ReadWatermark();
  for (Slot& slot : shared_.UsedSlots()) {
    if (slot.state != Slot::State::kLive) continue;
    Reader& reader = ReaderOf(slot);
    if (HasDied(slot)) {
      Reap(slot, reader, swept);
    } else {
      Drain(reader, swept);
    }
  }
  ++shared_.sweeps;
  ReportUntraced(swept);
  watermark_ = std::max(watermark_, watermark);
  swept.batch.records_until = swept.batch.trace_until = TimeOf(watermark_);
  return swept;
}

// Read before the rings, and the clock before the slots: see ThreadTracer::LeaveKernel().
std::uint64_t SlotDrain::ReadWatermark() {
  const std::uint64_t clock = shared_.clock;
  std::uint64_t running = Slot::kInKernel;
  for (const Slot& slot : shared_.UsedSlots()) {
    if (slot.state == Slot::State::kLive)
      running = std::min<std::uint64_t>(running, slot.watermark);
  }
  if (running == Slot::kInKernel && clock == watermark_ && !readers_.empty()) {
    shared_.AdvanceClock(clock + kIdleSweepTicks);
  }
  return std::min(clock, running);
}

SlotDrain::Reader& SlotDrain::ReaderOf(Slot& slot) {
  if (const auto known = readers_.find(&slot); known != readers_.end()) return known->second;
  const std::uint32_t stream = next_stream_++;
  RingPair rings(DataRing(slot.control, shared_.DataArea(slot)),
                 AuxRing(slot.control, shared_.AuxArea(slot)), {.stream = stream, .tid = slot.tid});
  const AuxRing truth(slot.truth_control, shared_.TruthArea(slot));
  return readers_.emplace(&slot, Reader{stream, std::move(rings), truth}).first->second;
}

void SlotDrain::Drain(Reader& reader, Swept& swept) const {
  reader.rings.DrainInto(swept.batch, Tsc{shared_.clock});
  const WrappedBytes truth = reader.truth.Unread();
  truth.AppendTo(swept.true_path);
  reader.truth.Release(truth.size());
}

void SlotDrain::Reap(Slot& slot, Reader& reader, Swept& swept) {
  const Checkpoint& last = LastCheckpoint(slot);
  slot.control.aux_head = last.trace_written;
  slot.truth_control.aux_head = last.truth_written;
  Drain(reader, swept);
  if (last.ip != 0) EndTraceInBlock(slot, reader, swept);

  // A thread that was killed while it waited has no time of its own.
  const std::uint64_t end =
      slot.watermark == Slot::kInKernel
          ? shared_.clock.load()
          : std::max(watermark_, last.tick + (last.ip != 0 ? kSyscallTicks : 0));
  shared_.AdvanceClock(end);
  if (!slot.execing) {
    const ExitRecord exit{{slot.pid, slot.parent_pid, slot.tid, slot.parent_pid, TimeOf(end)}};
    const SampleId id{.pid = slot.pid, .tid = slot.tid, .time = exit.time, .id = kEventId};
    AppendSideband(EventAttr(shared_.pt_config), {exit, id}, swept.batch.records);
  }
  if (slot.unfollowed.front() != '\0') {
    swept.notices.push_back(
        fmt::format("process {} goes on untraced: {}", slot.pid, slot.unfollowed.data()));
  }
  readers_.erase(&slot);
  slot.state = Slot::State::kFree;
  shared_.NoteIfIdle();
}

// The thread crashed or was killed. Hardware would write this as the kernel took over.
void SlotDrain::EndTraceInBlock(const Slot& slot, const Reader& reader, Swept& swept) const {
  const Checkpoint& last = LastCheckpoint(slot);
  PacketEncoder encoder;
  Bytes ending;
  Append(ending, encoder.Tnt(last.outcomes));
  Append(ending, encoder.Address(ppt_fup, last.ip));
  Append(ending, encoder.Disable());
  swept.batch.trace.push_back({.stream = reader.stream,
                               .tid = slot.tid,
                               .offset = reader.rings.stream_offset(),
                               .reference = Tsc{last.tick},
                               .bytes = TraceBytes(std::move(ending))});
  AppendValue(swept.true_path,
              TrueBranch{last.ip, 0, last.instructions, slot.tid,
                         branch_flag::kBranch | branch_flag::kAsync | branch_flag::kTraceEnd});
}

void SlotDrain::ReportUntraced(Swept& swept) {
  if (shared_.untraced_threads.exchange(0) == 0) return;
  swept.batch.gaps.push_back({.cause = GapCause::kOverload, .time = TimeOf(shared_.clock)});
  if (std::exchange(told_of_untraced_, true)) return;
  swept.notices.push_back(fmt::format(
      "the emulator traces at most {} threads at a time; the others run untraced", kMaxThreads));
}

}  // namespace auxreel::emulator

#include "kernel-iface/emulator/plugin/thread_tracer.h"

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>

#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/true_path.h"
#include "proto/event/events.h"

namespace auxreel::emulator {
namespace {

using Ending = Block::Ending;
namespace flag = branch_flag;

// Shorter than a system call, so that one is later than all that any thread did before it.
constexpr std::uint64_t kPublicationTicks = 900;
static_assert(kPublicationTicks < kSyscallTicks);

constexpr std::uint64_t kMaxLagTicks = 100'000 * kTicksPerNanosecond;

unsigned FlagsOf(Ending ending) {
  switch (ending) {
    case Ending::kConditional:
      return flag::kBranch | flag::kConditional;
    case Ending::kCall:
    case Ending::kIndirectCall:
    case Ending::kFarCall:
      return flag::kBranch | flag::kCall;
    case Ending::kReturn:
    case Ending::kFarReturn:
      return flag::kBranch | flag::kReturn;
    case Ending::kInterruptReturn:
      return flag::kBranch | flag::kReturn | flag::kInterrupt;
    case Ending::kSyscall:
      return flag::kBranch | flag::kCall | flag::kSyscall | flag::kTraceEnd;
    case Ending::kInterrupt:
      return flag::kBranch | flag::kCall | flag::kInterrupt | flag::kTraceEnd;
    default:
      return flag::kBranch;
  }
}

// Whether `next` is where the whole of `block` leads. If not, qemu went back into it: for another
// round of a REP instruction, for one that crosses a page, or because the code changed.
bool Completes(const Block& block, std::uint64_t next) {
  switch (block.ending) {
    case Ending::kNone:
      return next == block.end;
    case Ending::kConditional:
      return next == block.end || next == block.target;
    case Ending::kJump:
    case Ending::kCall:
      return next == block.target;
    case Ending::kSyscall:
    case Ending::kInterrupt:
      return next < block.start || next > block.last;
    default:
      return next != block.last;
  }
}

long CountSleeps() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

Slot* ClaimSlot(SharedMemory& shared) {
  for (std::size_t index = 0; index < kMaxThreads; ++index) {
    auto free = Slot::State::kFree;
    if (!shared.slots[index].state.compare_exchange_strong(free, Slot::State::kClaimed)) continue;
    std::size_t used = shared.slots_used;
    while (used <= index && !shared.slots_used.compare_exchange_weak(used, index + 1)) {
    }
    return &shared.slots[index];
  }
  return nullptr;
}

void HoldUntilDeath(pthread_mutex_t& mutex) {
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex, &kind);
  pthread_mutex_lock(&mutex);
}

}  // namespace

std::unique_ptr<ThreadTracer> ThreadTracer::Start(SharedMemory& shared) {
  if (shared.detached) return nullptr;
  Slot* slot = ClaimSlot(shared);
  // A whole sweep frees the slots of the threads that have ended.
  const std::uint64_t swept = shared.sweeps + 2;
  if (slot == nullptr && shared.WaitForRecorder([&] { return shared.sweeps >= swept; })) {
    slot = ClaimSlot(shared);
  }
  if (slot != nullptr) return std::make_unique<ThreadTracer>(shared, *slot);
  ++shared.untraced_threads;
  return nullptr;
}

ThreadTracer::ThreadTracer(SharedMemory& shared, Slot& slot)
    : shared_(shared),
      slot_(slot),
      wants_truth_(shared.wants_truth),
      records_(shared, shared.DataArea(slot), slot.control.data_head, slot.control.data_tail),
      trace_(shared, shared.AuxArea(slot), slot.control.aux_head, slot.control.aux_tail),
      truth_(shared, shared.TruthArea(slot), slot.truth_control.aux_head,
             slot.truth_control.aux_tail),
      unit_(shared.pt_config, trace_) {
  slot.pid = getpid();
  slot.parent_pid = getppid();
  slot.tid = gettid();
  slot.watermark = 0;
  slot.execing = false;
  SetText(slot.unfollowed, "");
  slot.control = {};
  slot.truth_control = {};
  HoldUntilDeath(slot.alive);
  SaveCheckpoint();
  slot.state = Slot::State::kLive;
  shared.idle_since = std::chrono::steady_clock::duration();
  slot.watermark = now_ = shared.clock;
}

void ThreadTracer::Enter(const Block& block) {
  if (running_ != nullptr) Leave(*running_, block.start);
  if (running_ == nullptr) {
    now_ += kRecordTicks;
    unit_.Enable(block.start, now_);
    Took(0, block.start, flag::kBranch | flag::kTraceBegin);
  }
  running_ = &block;
  unit_.Reached(block.start);
  SaveCheckpoint();
  if (now_ >= next_publication_ && Publish() > now_ + kMaxLagTicks) CatchUp();
}

void ThreadTracer::Leave(const Block& block, std::uint64_t next) {
  if (!Completes(block, next)) {
    const auto before = block.InstructionsBefore(next);
    if (!before) return Interrupt(block.start, true);  // A detour that we cannot account for.
    Run(*before);
    unit_.RunUntil(++now_);
    return;
  }
  Run(block.lengths.size());
  switch (block.ending) {
    case Ending::kNone:
      return;
    case Ending::kConditional:
      unit_.Conditional(next != block.end);
      if (next == block.end) return;
      break;
    case Ending::kJump:
      break;
    case Ending::kCall:
      if (next != block.end) unit_.Call(block.end);
      break;
    case Ending::kIndirectCall:
      unit_.Call(block.end);
      unit_.Indirect(next);
      break;
    case Ending::kReturn:
      unit_.Return(next);
      break;
    case Ending::kSyscall:
    case Ending::kInterrupt:
      unit_.Disable();
      running_ = nullptr;
      next = 0;
      break;
    default:
      unit_.Indirect(next);
  }
  Took(block.last, next, FlagsOf(block.ending));
}

void ThreadTracer::Interrupt(std::uint64_t ip, bool fault) {
  if (running_ == nullptr) return;
  if (const auto before = running_->InstructionsBefore(ip); fault && before) {
    Run(*before);
  } else {
    Leave(*running_, ip);
  }
  if (running_ != nullptr) {
    unit_.Interrupt(ip);
    Took(ip, 0, flag::kBranch | flag::kAsync | flag::kTraceEnd);
    running_ = nullptr;
  }
  now_ = shared_.AdvanceClock(now_ + kSyscallTicks);
}

void ThreadTracer::EnterKernel(bool exits) {
  if (running_ != nullptr) Leave(*running_, running_->end);
  now_ += kSyscallTicks;
  SaveCheckpoint();
  Publish();
  if (exits) return;
  sleeps_ = CountSleeps();
  slot_.watermark = Slot::kInKernel;
  shared_.NoteIfIdle();
}

void ThreadTracer::LeaveKernel() {
  // The watermark is stored before the clock is read, and the recording reads them in the other
  // order: either it sees that we run, or we see a clock that is no earlier than its watermark.
  slot_.watermark = now_;
  const auto idle_since = shared_.idle_since.exchange({});
  now_ = shared_.clock;
  if (idle_since.count() != 0 && CountSleeps() != sleeps_) {
    const std::chrono::nanoseconds idle =
        std::chrono::steady_clock::now().time_since_epoch() - idle_since;
    now_ =
        shared_.AdvanceClock(now_ + static_cast<std::uint64_t>(idle.count()) * kTicksPerNanosecond);
  }
}

PerfTime ThreadTracer::next_record_time() const { return TimeOf(now_ + kRecordTicks); }

void ThreadTracer::Record(const SidebandBody& body) {
  const SampleId id{.pid = slot_.pid, .tid = slot_.tid, .time = next_record_time(), .id = kEventId};
  Bytes record;
  AppendSideband(EventAttr(shared_.pt_config), {body, id}, record);
  records_.Write(record);
  records_.Publish();
  now_ += kRecordTicks;
  shared_.AdvanceClock(now_);
}

void ThreadTracer::CatchUp() {
  now_ = shared_.AdvanceClock(now_) + kRecordTicks;
  if (running_ != nullptr) unit_.LeapTo(now_);
}

void ThreadTracer::Run(std::uint64_t instructions) {
  instructions_ += instructions;
  now_ += instructions;
  unit_.RunUntil(now_);
}

void ThreadTracer::Took(std::uint64_t from, std::uint64_t to, unsigned flags) {
  if (wants_truth_) {
    const TrueBranch branch{from, to, instructions_, slot_.tid, flags};
    truth_.Write(std::as_bytes(std::span(&branch, 1)));
  }
  instructions_ = 0;
}

void ThreadTracer::SaveCheckpoint() {
  checkpoint_ ^= 1;
  slot_.checkpoints[checkpoint_] = {.trace_written = trace_.written(),
                                    .truth_written = truth_.written(),
                                    .tick = now_,
                                    .ip = running_ != nullptr ? running_->start : 0,
                                    .outcomes = unit_.outcomes(),
                                    .instructions = instructions_};
  slot_.latest_checkpoint.store(checkpoint_, std::memory_order_release);
}

// Only right after a checkpoint, so that no head is ever ahead of it. Returns the shared clock.
std::uint64_t ThreadTracer::Publish() {
  trace_.Publish();
  truth_.Publish();
  slot_.watermark.store(unit_.last_stamp(), std::memory_order_release);
  next_publication_ = now_ + kPublicationTicks;
  return shared_.AdvanceClock(now_);
}

}  // namespace auxreel::emulator

#include "kernel-iface/emulator/thread_tracer.h"

#include <algorithm>
#include <utility>

#include "kernel-iface/emulator/true_path.h"
#include "proto/event/events.h"

namespace auxreel::emulator {
namespace {

using Ending = Block::Ending;
namespace flag = branch_flag;

unsigned FlagsOf(Ending ending) {
  switch (ending) {
    case Ending::kConditional:
      return flag::kBranch | flag::kConditional;
    case Ending::kCall:
    case Ending::kCallToNext:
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

// With no ending, the last instruction may run again, as for each round of a REP. That takes a
// cycle, and the instruction counts once.
bool CanLeadTo(const Block& block, std::uint64_t next) {
  switch (block.ending) {
    case Ending::kNone:
    case Ending::kConditional:
      return next == block.end() || next == block.target();
    case Ending::kJump:
    case Ending::kCall:
    case Ending::kCallToNext:
      return next == block.target();
    default:
      return true;
  }
}

}  // namespace

ThreadTracer::ThreadTracer(Cpu& cpu, std::int32_t pid, std::int32_t tid)
    : cpu_(cpu), pid_(pid), tid_(tid), stream_(cpu.streams++), unit_(cpu.pt_config) {
  ++cpu_.awake;
}

// Instructions that end in no branch.
void ThreadTracer::Run(unsigned instructions) {
  instructions_ += instructions;
  cpu_.now += instructions;
  unit_.RunUntil(cpu_.now);
}

void ThreadTracer::Leave(const Block& block, std::uint64_t next) {
  if (!CanLeadTo(block, next)) [[unlikely]] {  // As after an XBEGIN, which always aborts.
    Run(block.count - 1U);
    return Suspend(block.last());
  }
  cpu_.now += block.count;
  unit_.RunUntil(cpu_.now);
  switch (block.ending) {
    case Ending::kNone:
    case Ending::kJump:
    case Ending::kCallToNext:
      break;
    case Ending::kConditional:
      unit_.Conditional(next != block.end());
      break;
    case Ending::kCall:
      unit_.Call(block.end());
      break;
    case Ending::kIndirectCall:
      unit_.Call(block.end());
      unit_.Indirect(next);
      break;
    case Ending::kReturn:
      unit_.Return(next);
      break;
    case Ending::kSyscall:
    case Ending::kInterrupt:
      unit_.Disable();
      cpu_.running = nullptr;
      next = 0;
      break;
    default:
      unit_.Indirect(next);
  }
  if (cpu_.wants_true_path) NoteTruePath(block, next);
}

void ThreadTracer::NoteTruePath(const Block& block, std::uint64_t next) {
  instructions_ += block.count;
  if (block.ending <= Ending::kConditional && next == block.end()) return;
  if (block.ending == Ending::kNone) {
    --instructions_;
  } else {
    Took(block.last(), next, FlagsOf(block.ending));
  }
}

void ThreadTracer::Enter(const Block& block) {
  if (block_) {
    Resume(block_->start);
    Leave(*block_, block.start);
  }
  Resume(block.start);
  block_ = block;
  unit_.Reached(block.start);
}

std::size_t ThreadTracer::Follow(std::span<const std::uint32_t> words,
                                 std::span<const Block> blocks) {
  if (!running()) return 0;
  const Block* block = &*block_;
  std::size_t count = 0;
  const auto note = [this](const Block& left, std::uint64_t next) { NoteTruePath(left, next); };
  const auto ignore = [](const Block&, std::uint64_t) {};
  for (; count < words.size(); ++count) {
    const auto rest = words.subspan(count);
    count += cpu_.wants_true_path ? unit_.RunQuietly(block, rest, blocks, note)
                                  : unit_.RunQuietly(block, rest, blocks, ignore);
    cpu_.now = unit_.now();
    const std::uint32_t number = __atomic_load_n(&words[count], __ATOMIC_RELAXED);  // Just once.
    if (number >= blocks.size() || blocks[number].count == 0) break;
    const Block& next = blocks[number];
    Leave(*block, next.start);
    if (!running()) [[unlikely]] {
      block_.reset();
      return count;
    }
    unit_.Reached(next.start);
    block = &next;
  }
  block_ = *block;
  return count;
}

void ThreadTracer::Interrupt(std::uint64_t ip, InterruptCause cause) {
  if (const auto block = block_) {
    Resume(block->start);
    if (const auto before = block->InstructionsBefore(ip); before && cause == kByFault) {
      Run(*before);
    } else {
      Leave(*block, ip);
    }
    if (running()) Suspend(ip);
    block_.reset();
  }
  if (cause != kBySwitch && cpu_.running == nullptr) cpu_.now += kSyscallTicks;
}

// Half of a call's time passes at once, which moves the watermark past the trace before it.
void ThreadTracer::EnterKernel() {
  if (block_) Interrupt(block_->end(), kBySwitch);
  if (cpu_.running != nullptr) cpu_.running->Preempt();
  if (!std::exchange(in_kernel_until_, cpu_.now + kSyscallTicks)) --cpu_.awake;
  cpu_.now += kSyscallTicks / 2;
}

void ThreadTracer::LeaveKernel() {
  if (!in_kernel_until_) return;
  if (cpu_.running == nullptr) cpu_.now = std::max(cpu_.now, *in_kernel_until_);
  in_kernel_until_.reset();
  ++cpu_.awake;
}

void ThreadTracer::Preempt() {
  if (running()) Suspend(block_->start);
}

void ThreadTracer::Resume(std::uint64_t ip) {
  if (running()) return;
  if (cpu_.running != nullptr) cpu_.running->Preempt();
  LeaveKernel();
  cpu_.running = this;
  cpu_.now += kRecordTicks;
  unit_.Enable(ip, cpu_.now);
  Took(0, ip, flag::kBranch | flag::kTraceBegin);
}

void ThreadTracer::Suspend(std::uint64_t ip) {
  unit_.Interrupt(ip);
  Took(ip, 0, flag::kBranch | flag::kAsync | flag::kTraceEnd);
  cpu_.running = nullptr;
}

void ThreadTracer::Took(std::uint64_t from, std::uint64_t to, unsigned flags) {
  if (!cpu_.wants_true_path) return;
  AppendValue(cpu_.swept.true_path,
              TrueBranch{from, to, std::exchange(instructions_, 0), tid_, flags});
}

void ThreadTracer::Record(const SidebandBody& body) {
  if (cpu_.running != nullptr) cpu_.running->Preempt();
  cpu_.now += kRecordTicks;
  Write(body, cpu_.now);
}

void ThreadTracer::RecordWhileRunning(const SidebandBody& body) {
  if (running()) {
    Write(body, unit_.last_stamp());
  } else {
    Record(body);
  }
}

void ThreadTracer::Write(const SidebandBody& body, std::uint64_t tick) {
  const SampleId id{.pid = pid_, .tid = tid_, .time = TimeOf(tick), .id = kEventId};
  AppendSideband(EventAttr(cpu_.pt_config), {body, id}, cpu_.swept.batch.records);
}

void ThreadTracer::Flush() {
  const std::uint64_t offset = unit_.taken();
  Bytes packets = unit_.TakePackets();
  if (packets.empty()) return;
  cpu_.swept.batch.trace.push_back({.stream = stream_,
                                    .tid = tid_,
                                    .offset = offset,
                                    .reference = Tsc{cpu_.now},
                                    .bytes = TraceBytes(std::move(packets))});
}

void ThreadTracer::End() {
  Preempt();
  Flush();
  if (!in_kernel_until_) --cpu_.awake;
}

}  // namespace auxreel::emulator

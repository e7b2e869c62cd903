// Follows one thread from block to block, and writes its trace, its records and its true path.
// Everything here is owned by the Sweeper.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "kernel-iface/emulator/block.h"
#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/trace_unit.h"
#include "proto/event/source.h"
#include "proto/record/sideband.h"

namespace auxreel::emulator {

class ThreadTracer;

// What the sweeps have made.
struct Swept {
  Batch batch;
  Bytes true_path;
  std::vector<std::string> notices;
};

// The one CPU, on which the threads of all processes take turns. Its clock counts instructions, and
// real time only while every thread waits.
struct Cpu {
  const std::uint64_t pt_config;
  const bool wants_true_path;

  std::uint64_t now = kFirstTick;
  ThreadTracer* running = nullptr;  // Its tracing is on.
  std::size_t awake = 0;            // Threads that are not in a system call.
  std::uint64_t last_activity = 0;  // On CLOCK_MONOTONIC.
  std::uint32_t streams = 0;
  Swept swept;
};

// The tool tells of a block when it begins, so how it ended is known only from what comes next.
class ThreadTracer {
 public:
  ThreadTracer(Cpu& cpu, std::int32_t pid, std::int32_t tid);
  ThreadTracer(const ThreadTracer&) = delete;
  ThreadTracer& operator=(const ThreadTracer&) = delete;

  void Enter(const Block& block);

  // The same for as many of `words` as are numbers of `blocks` and need nothing unusual. Gives
  // their count.
  std::size_t Follow(std::span<const std::uint32_t> words, std::span<const Block> blocks);

  // The thread was taken to the kernel with the instruction at `ip` still to run.
  void Interrupt(std::uint64_t ip, InterruptCause cause);

  void EnterKernel();
  void LeaveKernel();

  // Gives up the CPU, as if the block that it is in had not begun.
  void Preempt();

  // Writes a record that is newer than all trace so far, and older than all that follows.
  void Record(const SidebandBody& body);

  // Writes one that a decoder has by the time that it reaches the next block.
  void RecordWhileRunning(const SidebandBody& body);

  // Hands its packets to the batch.
  void Flush();

  // Must be the last call. A thread that is killed ends at the start of its last block.
  void End();

  [[nodiscard]] std::int32_t tid() const { return tid_; }
  [[nodiscard]] PerfTime next_record_time() const { return TimeOf(cpu_.now + kRecordTicks); }

  // No packet that it has yet to write is older.
  [[nodiscard]] std::uint64_t watermark() const { return unit_.last_stamp(); }

 private:
  [[nodiscard]] bool running() const { return cpu_.running == this; }
  void Resume(std::uint64_t ip);
  void Suspend(std::uint64_t ip);
  void Leave(const Block& block, std::uint64_t next);
  void NoteTruePath(const Block& block, std::uint64_t next);
  void Run(unsigned instructions);
  void Took(std::uint64_t from, std::uint64_t to, unsigned flags);
  void Write(const SidebandBody& body, std::uint64_t tick);

  Cpu& cpu_;
  const std::int32_t pid_;
  const std::int32_t tid_;
  const std::uint32_t stream_;
  TraceUnit unit_;

  std::optional<Block> block_;                    // That it is in.
  std::optional<std::uint64_t> in_kernel_until_;  // In a system call, which ends no sooner.
  std::uint64_t instructions_ = 0;                // Since the last taken branch, for the true path.
};

}  // namespace auxreel::emulator

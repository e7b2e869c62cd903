#pragma once

#include <cstdint>
#include <memory>

#include "kernel-iface/emulator/plugin/block.h"
#include "kernel-iface/emulator/plugin/ring_writer.h"
#include "kernel-iface/emulator/plugin/trace_unit.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "proto/record/sideband.h"

namespace auxreel::emulator {

// Follows one thread from block to block, keeps its time, and fills its slot. Owned by that thread.
//
// Each thread counts its own instructions as ticks, and catches up with the shared clock when it
// leaves the kernel or has fallen far behind. Real time counts only while every thread waits.
class ThreadTracer {
 public:
  // For the calling thread. Null if there is no slot for it.
  static std::unique_ptr<ThreadTracer> Start(SharedMemory& shared);

  ThreadTracer(SharedMemory& shared, Slot& slot);

  // `block` is about to run, so the previous one has ended.
  void Enter(const Block& block);

  // The thread was taken to the kernel with the instruction at `ip` still to run: by a fault of
  // that instruction, or by a signal.
  void Interrupt(std::uint64_t ip, bool fault);

  // An exit call holds back the recording's time until the thread is gone, to give its EXIT record
  // the right time.
  void EnterKernel(bool exits);
  void LeaveKernel();

  // Writes a record that is newer than the trace so far, and older than all that follows.
  void Record(const SidebandBody& body);

  // Makes all that follows newer than the records of the other threads.
  void CatchUp();

  [[nodiscard]] Slot& slot() { return slot_; }
  [[nodiscard]] PerfTime next_record_time() const;

 private:
  void Leave(const Block& block, std::uint64_t next);
  void Run(std::uint64_t instructions);
  void Took(std::uint64_t from, std::uint64_t to, unsigned flags);
  void SaveCheckpoint();
  std::uint64_t Publish();

  SharedMemory& shared_;
  Slot& slot_;
  const bool wants_truth_;
  RingWriter records_;
  RingWriter trace_;
  RingWriter truth_;
  TraceUnit unit_;

  const Block* running_ = nullptr;  // Null in the kernel.
  std::uint64_t now_ = 0;
  std::uint64_t next_publication_ = 0;
  std::uint64_t instructions_ = 0;  // Since the last taken branch.
  std::uint32_t checkpoint_ = 0;
  long sleeps_ = 0;  // How often the host thread had slept when it entered the kernel.
};

}  // namespace auxreel::emulator

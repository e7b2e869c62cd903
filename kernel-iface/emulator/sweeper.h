// Reads the rings of all processes, in the order in which things happened, and makes batches of
// them. Owned by the thread that asks for batches.
//
// One process can learn of another's deeds only when a system call returns, and each return has a
// reading of the real clock. So a ring is read up to its next such message, and the ring with the
// earliest goes on.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/result.h"
#include "kernel-iface/emulator/process_tracer.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "kernel-iface/emulator/thread_tracer.h"

namespace auxreel::emulator {

class Sweeper {
 public:
  Sweeper(const SharedMemory& memory, std::uint64_t pt_config, bool wants_true_path);

  // Reads what happened up to a moment on CLOCK_MONOTONIC that has passed, or a batch's worth of
  // it. Gives whether that was all. Fails if the tool has refused the command.
  Result<bool> Sweep(std::uint64_t until);

  // Ends the traces of the processes that still run.
  void Finish();

  // What has been made since the last call.
  Swept Take();

  // What was taken has been acted on: the processes that paused for that go on.
  void Resume();

  [[nodiscard]] bool started() const { return cpu_.streams > 0; }

 private:
  struct Slot {
    WordRing ring;
    std::unique_ptr<ProcessTracer> process;  // None before its first message, and after its end.
    std::uint64_t clock = 0;                 // The last reading that it has passed.
    bool alive = true;                       // Just before the ring was looked at.
    bool ignored = false;                    // Whatever else it writes.
  };

  Result<> LookAtSlots();
  [[nodiscard]] std::uint64_t TurnOf(const Slot& slot) const;
  std::size_t Advance(Slot& slot, std::size_t limit);
  std::size_t ReadMessage(Slot& slot, std::span<const std::uint32_t> words);
  bool Apply(Slot& slot, const ToolMessage& message);
  bool Start(Slot& slot, const ToolMessage& message);
  void Reject(Slot& slot);
  void ReleaseSlots();
  void ReportUntraced();

  const SharedMemory& memory_;
  Cpu cpu_;
  std::map<std::uint32_t, Slot> slots_;
  std::uint64_t looked_at_ = 0;  // No true reading in the rings is later.
  Bytes message_;
  std::optional<Error> refusal_;
  bool told_of_untraced_ = false;
};

}  // namespace auxreel::emulator

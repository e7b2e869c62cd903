// Does for one program what the CPU and the kernel do for a perf event: turns the blocks and
// messages of its ring into the traces of its threads, and side-band records. Owned by the Sweeper.
#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "kernel-iface/emulator/code_table.h"
#include "kernel-iface/emulator/thread_tracer.h"
#include "kernel-iface/emulator/tool_message.h"

namespace auxreel::emulator {

class ProcessTracer {
 public:
  // With no `parent`, the process has called exec.
  ProcessTracer(Cpu& cpu, const StartMessage& start, const ProcessTracer* parent);

  // Runs the blocks at the front of `words`, and gives their count. Zero if the first is no block
  // that can run.
  std::size_t RunBlocks(std::span<const std::uint32_t> words);

  // False if the message makes no sense.
  [[nodiscard]] bool Apply(const ToolMessage& message);

  // Hands the packets of its threads to the batch.
  void Flush();

  // The program is gone, or is no longer followed. Either must be the last call.
  void End();
  void Abandon();

  [[nodiscard]] std::int32_t pid() const { return pid_; }
  [[nodiscard]] bool execing() const { return execing_thread_.has_value(); }
  [[nodiscard]] std::size_t thread_count() const { return threads_.size(); }

 private:
  bool ApplyToThread(const ToolMessage& message);
  bool RunHeldBlock(std::uint32_t number);
  bool StartThread(const ThreadMessage& message);
  void EndThread(ThreadTracer& thread, bool exits);
  void RecordMap(const ToolMessage& message);
  void NoteMishap(const MishapMessage& message);
  void Notice(std::string_view text);

  Cpu& cpu_;
  const std::int32_t pid_;
  const std::int32_t parent_pid_;
  CodeTable code_;
  std::map<std::uint32_t, ThreadTracer> threads_;  // By the tool's number.
  std::uint32_t current_number_;
  ThreadTracer* current_ = nullptr;

  std::optional<std::uint32_t> execing_thread_;
  std::string why_untraced_;  // After that exec, if it will be.
  std::string log_;           // Since the last sign that the core is well.
  std::bitset<kMishapCount> told_;
};

}  // namespace auxreel::emulator

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>

#include "kernel-iface/emulator/plugin/block.h"
#include "kernel-iface/emulator/plugin/code_maps.h"
#include "kernel-iface/emulator/plugin/guest.h"
#include "kernel-iface/emulator/plugin/thread_tracer.h"
#include "kernel-iface/emulator/shared_memory.h"

namespace auxreel::emulator {

struct Syscall {
  std::int64_t number = 0;
  std::array<std::uint64_t, 3> arguments{};
};

// Does for one process what the kernel does for a perf event: writes the side-band records, and
// gives each new thread and child a trace of its own. Called on the thread that is concerned.
class ProcessTracer {
 public:
  ProcessTracer(SharedMemory& shared, std::string name);

  // The result stays valid for good.
  const Block& OnTranslate(Block block);

  void OnBlock(const Block& block, const GuestRegisters& registers);
  void OnSyscall(const Syscall& call);
  void OnSyscallReturn(std::int64_t result);

  // Held across a fork, so that the child gets a sound copy.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Thread;

  Thread& CurrentThread();
  void StartProgram(ThreadTracer& tracer);
  void StartTask(ThreadTracer& tracer, std::int32_t parent_pid, std::int32_t parent_tid);
  void StartChild(Thread& thread);
  void InterruptIfHandler(std::uint64_t ip, GuestRegisters registers, ThreadTracer& tracer);
  void TrackMaps(const Syscall& call, std::uint64_t result, ThreadTracer& tracer);
  static void TrackNames(Thread& thread, std::int64_t result);

  SharedMemory& shared_;
  const std::string name_;
  std::atomic<std::int32_t> last_cloner_ = 0;  // Zero until the first thread has started.
  std::atomic<std::uint64_t> maps_version_ = 0;

  std::mutex mutex_;
  CodeMaps maps_;
  std::set<Block> blocks_;
  std::set<std::uint64_t> signal_handlers_;
};

}  // namespace auxreel::emulator

#include "kernel-iface/emulator/plugin/process_tracer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/text.h"
#include "kernel-iface/emulator/plugin/exec.h"
#include "kernel-iface/emulator/plugin/qemu_api.h"

namespace auxreel::emulator {
namespace {

constexpr std::size_t kMaxNameLength = 15;

void RecordOwnName(ThreadTracer& tracer, bool exec) {
  std::array<char, kMaxNameLength + 1> name{};
  prctl(PR_GET_NAME, name.data());
  tracer.Record(CommRecord{tracer.slot().pid, tracer.slot().tid, name.data(), exec});
}

// The thread that a path such as pthread_setname_np opens would rename, or zero.
std::int32_t ThreadNamedBy(std::string_view path) {
  const auto parts = Split(path, '/');
  if (parts.size() != 5 || !path.starts_with("/proc/self/task/") || parts[4] != "comm") return 0;
  return static_cast<std::int32_t>(ParseUnsigned(parts[3]).value_or(0));
}

bool IsFault(std::uint64_t signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
}

bool StartsTask(std::int64_t number) {
  return number == SYS_clone || number == SYS_fork || number == SYS_vfork;
}

}  // namespace

struct ProcessTracer::Thread {
  std::unique_ptr<ThreadTracer> tracer;  // Null if the thread is not traced.
  std::uint64_t maps_version = 0;
  Syscall call;
  std::int32_t pid = getpid();
  std::int32_t tid = gettid();
  std::int64_t name_fd = -1;  // What is written to it renames `named_tid`.
  std::int32_t named_tid = 0;
};

ProcessTracer::ProcessTracer(SharedMemory& shared, std::string name)
    : shared_(shared), name_(std::move(name)) {}

// qemu's own callback for a new thread runs on its parent, so a thread is met at its first block.
ProcessTracer::Thread& ProcessTracer::CurrentThread() {
  static thread_local Thread* current = nullptr;  // Without a guard, as every block asks.
  if (current != nullptr) [[likely]] {
    return *current;
  }
  static thread_local Thread thread;
  current = &thread;
  thread.tracer = ThreadTracer::Start(shared_);
  if (!thread.tracer) return thread;
  if (last_cloner_ == 0) {
    StartProgram(*thread.tracer);
  } else {
    StartTask(*thread.tracer, thread.pid, last_cloner_);
  }
  return thread;
}

void ProcessTracer::StartProgram(ThreadTracer& tracer) {
  prctl(PR_SET_NAME, name_.c_str());
  RecordOwnName(tracer, true);
  maps_.Announce(qemu_plugin_start_code(), qemu_plugin_end_code(), tracer);
  tracer.Record(ItraceStartRecord{tracer.slot().pid, tracer.slot().tid});
}

void ProcessTracer::StartTask(ThreadTracer& tracer, std::int32_t parent_pid,
                              std::int32_t parent_tid) {
  const Slot& slot = tracer.slot();
  tracer.Record(
      ForkRecord{{slot.pid, parent_pid, slot.tid, parent_tid, tracer.next_record_time()}});
  RecordOwnName(tracer, false);
  tracer.Record(ItraceStartRecord{slot.pid, slot.tid});
}

void ProcessTracer::StartChild(Thread& thread) {
  const Thread parent = std::exchange(thread, {.tracer = ThreadTracer::Start(shared_)});
  if (!thread.tracer) return;
  StartTask(*thread.tracer, parent.pid, parent.tid);
  maps_.AnnounceAgain(*thread.tracer);
}

const Block& ProcessTracer::OnTranslate(Block block) {
  Thread& thread = CurrentThread();
  const std::lock_guard lock(mutex_);
  // The dynamic loader, and code that came by some call other than mmap and mprotect.
  if (thread.tracer && maps_.AnnounceAround(block.start, *thread.tracer)) ++maps_version_;
  return *blocks_.insert(std::move(block)).first;
}

void ProcessTracer::OnBlock(const Block& block, const GuestRegisters& registers) {
  Thread& thread = CurrentThread();
  if (!thread.tracer) return;
  if (const std::uint64_t version = maps_version_; version != thread.maps_version) [[unlikely]] {
    thread.maps_version = version;
    thread.tracer->CatchUp();
  }
  if (registers.PointAtSignalFrame()) [[unlikely]] {
    InterruptIfHandler(block.start, registers, *thread.tracer);
  }
  thread.tracer->Enter(block);
}

// qemu tells nothing of signals, but the frame says where the thread was. Several can be delivered
// at once, each interrupting the start of another's handler.
void ProcessTracer::InterruptIfHandler(std::uint64_t ip, GuestRegisters registers,
                                       ThreadTracer& tracer) {
  std::uint64_t signal = 0;
  {
    const std::lock_guard lock(mutex_);
    while (registers.PointAtSignalFrame() && signal_handlers_.contains(ip)) {
      const auto interrupted = ReadSignalFrame(registers);
      if (!interrupted) break;
      signal = registers.rdi;
      ip = interrupted->ip;
      registers = interrupted->registers;
    }
  }
  if (signal != 0) tracer.Interrupt(ip, IsFault(signal));
}

void ProcessTracer::OnSyscall(const Syscall& call) {
  Thread& thread = CurrentThread();
  thread.call = call;
  const auto [first, second, third] = call.arguments;
  if (StartsTask(call.number)) last_cloner_ = thread.tid;
  if (call.number == SYS_rt_sigaction && second != 0) {
    const std::lock_guard lock(mutex_);
    signal_handlers_.insert(ReadGuestWord(second).value_or(0));
  }
  if (!thread.tracer) return;
  thread.tracer->EnterKernel(call.number == SYS_exit || call.number == SYS_exit_group);
  if (call.number == SYS_execve) {
    ExecUnderEmulator(shared_, thread.tracer->slot(), first, second, third);
  }
}

void ProcessTracer::OnSyscallReturn(std::int64_t result) {
  Thread& thread = CurrentThread();
  if (StartsTask(thread.call.number) && result == 0) return StartChild(thread);
  if (!thread.tracer) return;
  thread.tracer->LeaveKernel();
  if (thread.call.number == SYS_execve) CancelExec(shared_, thread.tracer->slot());
  if (result < 0) return;
  TrackMaps(thread.call, static_cast<std::uint64_t>(result), *thread.tracer);
  TrackNames(thread, result);
}

void ProcessTracer::TrackMaps(const Syscall& call, std::uint64_t result, ThreadTracer& tracer) {
  const auto [address, size, prot] = call.arguments;
  if (call.number == SYS_munmap || call.number == SYS_mremap) {
    const std::lock_guard lock(mutex_);
    maps_.Forget(address, address + size);
  }
  if ((call.number == SYS_mmap || call.number == SYS_mprotect) && (prot & PROT_EXEC) != 0) {
    const std::uint64_t start = call.number == SYS_mmap ? result : address;
    const std::lock_guard lock(mutex_);
    maps_.Announce(start, start + size, tracer);
    ++maps_version_;
  }
}

void ProcessTracer::TrackNames(Thread& thread, std::int64_t result) {
  const auto [first, second, third] = thread.call.arguments;
  const std::int64_t number = thread.call.number;
  if (number == SYS_prctl && first == PR_SET_NAME) RecordOwnName(*thread.tracer, false);
  if (number == SYS_openat && (third & O_ACCMODE) != O_RDONLY) {
    thread.named_tid = ThreadNamedBy(ReadGuestString(second).value_or(""));
    thread.name_fd = thread.named_tid != 0 ? result : -1;
  }
  if (number == SYS_write && std::cmp_equal(first, thread.name_fd)) {
    std::string name(std::min(kMaxNameLength, third), '\0');
    ReadGuest(second, std::as_writable_bytes(std::span(name)));
    thread.tracer->Record(CommRecord{thread.pid, thread.named_tid, name});
    thread.name_fd = -1;
  }
}

}  // namespace auxreel::emulator

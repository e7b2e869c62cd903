#include "kernel-iface/emulator/plugin/exec.h"

#include <sys/shm.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "kernel-iface/emulator/launch.h"
#include "kernel-iface/emulator/plugin/guest.h"
#include "kernel-iface/emulator/plugin/qemu_api.h"

namespace auxreel::emulator {
namespace {

// Whichever thread calls exec, the new program has the leader's id.
void MarkLeader(SharedMemory& shared, std::int32_t pid, bool execing) {
  for (Slot& slot : shared.UsedSlots()) {
    if (slot.state == Slot::State::kLive && slot.tid == pid) slot.execing = execing;
  }
}

// Links into /proc would mean something else, or nothing, to the new qemu.
std::string Stable(const std::string& path) {
  if (!path.starts_with("/proc/")) return path;
  const bool self = path == "/proc/self/exe" || path == fmt::format("/proc/{}/exe", getpid());
  std::error_code error;
  const auto real = std::filesystem::canonical(self ? qemu_plugin_path_to_binary() : path, error);
  return error ? path : real.string();
}

Result<> Exec(const SharedMemory& shared, Launch program) {
  shmid_ds segment{};
  if (shmctl(shared.segment_id, IPC_STAT, &segment) != 0 ||
      access(shared.plugin_path.data(), R_OK) != 0) {
    return Fail("{} runs as another user or in another root", program.path);
  }
  AUXREEL_ASSIGN(Launch qemu, UnderEmulator(std::move(program), shared));
  execve(qemu.path.c_str(), PointersTo(qemu.arguments).data(), PointersTo(qemu.environment).data());
  return FailErrno("cannot run {}", qemu.path);
}

}  // namespace

void ExecUnderEmulator(SharedMemory& shared, Slot& slot, std::uint64_t path,
                       std::uint64_t arguments, std::uint64_t environment) {
  const auto file = ReadGuestString(path);
  const auto argv = ReadGuestStrings(arguments);
  const auto envp = ReadGuestStrings(environment);
  if (!file || !argv || !envp || shared.detached) return;
  MarkLeader(shared, slot.pid, true);
  SetText(slot.unfollowed, Exec(shared, {Stable(*file), *argv, *envp}).error().message);
}

void CancelExec(SharedMemory& shared, Slot& slot) {
  MarkLeader(shared, slot.pid, false);
  SetText(slot.unfollowed, "");
}

}  // namespace auxreel::emulator

#include "daemon/access/held_task.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/procfs/lines.h"
#include "proto/wire/protocol.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxStatusBytes = 1 << 20;

struct TaskStatus {
  std::string text;
  uid_t file_owner = 0;  // Root for a task that is not dumpable, or has let go of its memory.
};

Result<TaskStatus> ReadStatus(int folder, const std::string& path) {
  const UniqueFd file(openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) return FailErrno("cannot open a thread's status");
  AUXREEL_ASSIGN(std::string text, ReadAll(file.get(), kMaxStatusBytes));
  return TaskStatus{std::move(text), info.st_uid};
}

bool IsGone(int errnum) { return errnum == ENOENT || errnum == ESRCH; }

Failure Gone(std::int32_t id) {
  return Refuse(Refusal::kFailed, "there is no process or thread {}.\nIt may have exited.", id);
}

// The real, effective, saved and file system ids are all among `own`.
bool AllAmong(const std::vector<std::string_view>& ids, const std::vector<std::uint32_t>& own) {
  return ids.size() == 4 && std::ranges::all_of(ids, [&](std::string_view id) {
           return std::ranges::count(own, ParseUnsigned(id, 10).value_or(UINT64_MAX)) > 0;
         });
}

bool HasNoCapabilities(std::string_view status) {
  const auto permitted = StatusField(status, "CapPrm");
  return permitted.size() == 1 && ParseUnsigned(permitted[0], 16) == 0;
}

}  // namespace

Result<HeldTask> HeldTask::Hold(std::int32_t id) {
  auto folder = OpenFile(fmt::format("/proc/{}", id), O_RDONLY | O_DIRECTORY);
  if (!folder) return IsGone(folder.error().errnum) ? Gone(id) : Failure(folder.error());
  return HeldTask(id, *std::move(folder));
}

std::int32_t HeldTask::ProcessId() const {
  const TaskStatus status = ReadStatus(folder_.get(), "status").value_or(TaskStatus{});
  const auto field = StatusField(status.text, "Tgid");
  return field.empty() ? 0 : static_cast<std::int32_t>(ParseUnsigned(field[0]).value_or(0));
}

Result<> HeldTask::CheckOwner(const Peer& peer, std::size_t max_threads) const {
  const auto refuse = [&](std::string_view why) {
    return Refuse(Refusal::kPermissionDenied,
                  "you may not record {}: {}.\nOnly root and the daemon's admins can.", id_, why);
  };
  const int tasks = openat(folder_.get(), "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (tasks < 0) return IsGone(errno) ? Gone(id_) : FailErrno("cannot list the threads of {}", id_);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(tasks), closedir);

  bool dumpable = false;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] == '.') continue;
    if (max_threads-- == 0) break;
    const auto status = ReadStatus(tasks, std::string(entry->d_name) + "/status");
    if (!status && IsGone(status.error().errnum)) continue;
    AUXREEL_TRY(status);
    if (!AllAmong(StatusField(status->text, "Uid"), {peer.uid}) ||
        !AllAmong(StatusField(status->text, "Gid"), peer.groups)) {
      return refuse("it runs, wholly or in part, as another user or group");
    }
    if (!HasNoCapabilities(status->text)) return refuse("it holds capabilities");
    dumpable = dumpable || status->file_owner == peer.uid;
  }
  if (ProcessId() == 0) return Gone(id_);
  if (!dumpable) return refuse("it is not dumpable, as after running a setuid program");
  return {};
}

}  // namespace auxreel

#include "kernel-iface/procfs/live_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <mutex>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/bpf/program_code.h"
#include "kernel-iface/procfs/lines.h"
#include "kernel-iface/procfs/open_as.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxRemembered = 1024;
constexpr std::size_t kMaxForeignRoots = 32;  // Each takes a descriptor and keeps a mount alive.
constexpr std::size_t kMaxVdsoSize = 1 << 20;
constexpr std::string_view kDebugFolder = "/usr/lib/debug/";

// How a process sees the file system.
struct View {
  std::int32_t pid = -1;
  std::int32_t own_pid = -1;  // In its own pid namespace.
  FileRights rights;
  UniqueFd root;  // None if it is ours.
};

// The numbers on one line of /proc/PID/status.
std::vector<std::uint32_t> NumbersOf(std::string_view status, std::string_view key) {
  std::vector<std::uint32_t> numbers;
  for (const std::string_view word : StatusField(status, key)) {
    numbers.push_back(static_cast<std::uint32_t>(ParseUnsigned(word, 10).value_or(UINT32_MAX)));
  }
  return numbers;
}

std::pair<std::uint64_t, std::uint64_t> PlaceOf(int fd) {
  struct statx status{};
  statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status);
  return {status.stx_mnt_id, status.stx_ino};
}

// The files in a task's folder in /proc are root's unless it is dumpable: proc(5).
bool IsDebuggableBy(int task_folder, uid_t user) {
  struct stat status{};
  return fstatat(task_folder, "status", &status, 0) == 0 && status.st_uid == user;
}

std::shared_ptr<const View> ReadView(std::int32_t pid, std::int32_t tid, int our_root,
                                     const std::optional<FileRights>& client) {
  // Through one descriptor, so that root and rights are those of one process.
  const auto folder = OpenFile(fmt::format("/proc/{}", tid), O_PATH | O_DIRECTORY);
  if (!folder) return nullptr;
  const UniqueFd status_file(openat(folder->get(), "status", O_RDONLY | O_CLOEXEC));
  const std::string status = ReadAll(status_file.get(), 1 << 20).value_or("");
  UniqueFd root(openat(folder->get(), "root", O_PATH | O_DIRECTORY | O_CLOEXEC));
  const auto uids = NumbersOf(status, "Uid");
  const auto gids = NumbersOf(status, "Gid");
  if (!root || uids.empty() || gids.empty()) return nullptr;
  if (client && !IsDebuggableBy(folder->get(), client->uid)) return nullptr;

  // The real ids: running a set-user-id program must not lend its rights to the one who runs it.
  View view{pid, pid, {uids.front(), gids.front(), NumbersOf(status, "Groups")}};
  if (const auto pids = NumbersOf(status, "NStgid"); !pids.empty()) {
    view.own_pid = static_cast<std::int32_t>(pids.back());
  }
  if (PlaceOf(root.get()) != PlaceOf(our_root)) view.root = std::move(root);
  return std::make_shared<const View>(std::move(view));
}

Result<UniqueFd> CheckInode(Result<UniqueFd> file, const MmapRecord& mapping) {
  if (!file || HasRecordedInode(file->get(), mapping)) return file;
  return Fail("it was replaced before it could be opened");
}

// One of the links in /proc that lead to an open file, if that is the file of `mapping`.
Result<UniqueFd> OpenLink(const std::string& link, const MmapRecord& mapping) {
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(link, error);
  if (error) return SystemFailure(error.value(), link);
  // We see the path with the process's root before it. The inode also finds a renamed file.
  if (mapping.inode == 0 && !WithoutDeleted(target).ends_with(WithoutDeleted(mapping.path))) {
    return Fail("{} is another file", link);
  }
  return CheckInode(OpenRegularFile(link), mapping);
}

// A mapping may have been split since. `folder` is "map_files" or "fd".
Result<UniqueFd> SearchLinks(const MmapRecord& mapping, std::string_view folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/{}", mapping.pid, folder), error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    auto file = OpenLink(entry->path(), mapping);
    if (file || file.error().errnum == EPERM) return file;
  }
  return Fail("it is no longer mapped");
}

Result<UniqueFd> CopyVdso(const MmapRecord& mapping) {
  if (mapping.start > UINT32_MAX) return CopyOwnVdso();
  AUXREEL_ASSIGN(const UniqueFd memory,
                 OpenFile(fmt::format("/proc/{}/mem", mapping.pid), O_RDONLY));
  const Bytes code = ReadRange(memory.get(), mapping.start, std::min(mapping.size, kMaxVdsoSize));
  if (!AsText(code).starts_with("\177ELF")) return Fail("the process has ended");
  return MakeMemoryFile(code);
}

class LiveFiles final : public FileOpener {
 public:
  explicit LiveFiles(std::optional<FileRights> client)
      : client_(std::move(client)), root_(open("/", O_PATH | O_CLOEXEC)) {}

  [[nodiscard]] bool live() const override { return true; }

  // The links in /proc are followed with our own rights. So for a client the process must be theirs
  // before and after, whatever a record says; and if it is not, it counts as gone.
  Result<UniqueFd> OpenMapped(const MmapRecord& mapping) override {
    if (!client_) return OpenThroughProcess(mapping);
    const UniqueFd task =
        OpenFile(fmt::format("/proc/{}", mapping.pid), O_PATH | O_DIRECTORY).value_or(UniqueFd());
    if (IsDebuggableBy(task.get(), client_->uid)) {
      auto file = OpenThroughProcess(mapping);
      if (IsDebuggableBy(task.get(), client_->uid)) return file;
    }
    if (mapping.path != "[vdso]")
      return OpenAtPath(ViewOf(mapping.pid, mapping.tid).get(), mapping);
    return mapping.start > UINT32_MAX ? CopyOwnVdso() : Fail("the process has ended");
  }

  Result<UniqueFd> OpenThroughProcess(const MmapRecord& mapping) {
    if (mapping.path == "[vdso]") return CopyVdso(mapping);
    const auto view = ViewOf(mapping.pid, mapping.tid);
    for (const std::string& link :
         {fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.start + mapping.size),
          std::string("exe")}) {
      if (auto file = OpenLink(fmt::format("/proc/{}/{}", mapping.pid, link), mapping)) return file;
    }
    // A path is quicker than a search, but only an inode shows here that it is the right file.
    auto at_path = OpenAtPath(view.get(), mapping);
    if (at_path && mapping.inode != 0) return at_path;
    if (auto file = SearchLinks(mapping, "map_files")) return file;
    // That takes a capability. A file in memory has no path, but its descriptor may still be open.
    if (mapping.path.starts_with("/memfd:")) {
      if (auto file = SearchLinks(mapping, "fd")) return file;
    }
    return at_path;
  }

  Result<UniqueFd> OpenAs(std::int32_t pid, const std::string& path) override {
    const auto view = ViewOf(pid, pid);
    if (view && path == fmt::format("/tmp/perf-{}.map", pid)) {
      return OpenFor(*view, RootOf(*view), fmt::format("/tmp/perf-{}.map", view->own_pid),
                     Links::kOwnLast);
    }
    const bool system_file = path.starts_with(kDebugFolder) && path.find("..") == std::string::npos;
    if (!view)
      return OpenFor(Stranger(), root_.get(), path, system_file ? Links::kAny : Links::kNone);
    auto file = OpenFor(*view, RootOf(*view), path, Links::kAny);
    if (file || !view->root || !system_file) return file;
    return OpenFor(*view, root_.get(), path, Links::kAny);
  }

  Result<UniqueFd> OpenKernelFile(std::string_view name) override {
    if (client_) return Fail("only an administrator may read the kernel's files");
    return OpenFile(fmt::format("{}/{}", name == "notes" ? "/sys/kernel" : "/proc", name),
                    O_RDONLY);
  }

  Result<Bytes> ReadBpfCode(std::uint64_t address) override {
    if (client_) return Fail("only an administrator may read BPF programs");
    const std::lock_guard lock(mutex_);
    return bpf_.Read(address);
  }

 private:
  // Stands in for a process that ended before we saw it.
  static View Stranger() { return {.rights = {geteuid(), getegid()}}; }

  [[nodiscard]] int RootOf(const View& view) const {
    return view.root ? view.root.get() : root_.get();
  }

  [[nodiscard]] Result<UniqueFd> OpenFor(const View& view, int root, const std::string& path,
                                         Links links) const {
    return OpenInRoot(root, path, client_ ? *client_ : view.rights, links);
  }

  // The kernel's paths have no links in them. One that has now is followed only with known rights.
  [[nodiscard]] Result<UniqueFd> OpenAtPath(const View* known, const MmapRecord& mapping) const {
    const View stranger = Stranger();
    const View& view = known != nullptr ? *known : stranger;
    const std::string path(mapping.path);
    const Links links = known != nullptr ? Links::kAny : Links::kNone;
    auto file = CheckInode(OpenFor(view, RootOf(view), path, links), mapping);
    // /proc/PID/maps gives paths from our root, not from the process's.
    if (file || !view.root || (mapping.inode == 0 && mapping.build_id.size == 0)) return file;
    auto ours = CheckInode(OpenFor(view, root_.get(), path, Links::kNone), mapping);
    return ours ? std::move(ours) : std::move(file);
  }

  // As it is now, or as it last was.
  std::shared_ptr<const View> ViewOf(std::int32_t pid, std::int32_t tid) {
    auto view = ReadView(pid, pid, root_.get(), client_);
    if (!view && tid != pid) view = ReadView(pid, tid, root_.get(), client_);

    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find(views_, pid, &View::pid);
    if (!view) return known == views_.end() ? nullptr : *known;
    if (known != views_.end()) views_.erase(known);
    views_.push_back(view);
    if (views_.size() > kMaxRemembered) views_.pop_front();
    const auto foreign = [](const auto& other) { return static_cast<bool>(other->root); };
    if (static_cast<std::size_t>(std::ranges::count_if(views_, foreign)) > kMaxForeignRoots) {
      views_.erase(std::ranges::find_if(views_, foreign));
    }
    return view;
  }

  const std::optional<FileRights> client_;
  const UniqueFd root_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<const View>> views_;  // The latest is last.
  BpfProgramCode bpf_;
};

}  // namespace

std::unique_ptr<FileOpener> MakeLiveFiles(std::optional<FileRights> client) {
  return std::make_unique<LiveFiles>(std::move(client));
}

}  // namespace auxreel

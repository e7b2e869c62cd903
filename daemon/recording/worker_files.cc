#include "daemon/recording/worker_files.h"

#include <elf.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/file.h"
#include "base/temporary_file.h"
#include "base/text.h"
#include "decoder/program/image.h"

namespace auxreel {
namespace {

// Each takes one of the daemon's descriptors.
constexpr std::size_t kMaxLentToMember = 8;
constexpr std::size_t kMaxLent = 1024;

// What a replay looks at on this host beside programs, as patterns for fnmatch(3).
constexpr std::array kReplayPaths{"/sys/kernel/notes", "/proc/kallsyms", "/proc/modules",
                                  "/proc/[0-9]*/stat", "/tmp/perf-[0-9]*.map"};

Failure Withheld(std::string_view path) {
  return Failure(Error{.message = fmt::format("the daemon does not let a worker read {}", path),
                       .errnum = EACCES});
}

bool IsPlainPath(const std::string& path) {
  return path.size() < PATH_MAX && path.find('\0') == std::string::npos;
}

// A program, a library or a debug file; not a core, and so not /proc/kcore. The size comes first,
// since reading some of the kernel's files takes from them.
bool IsProgram(int fd) {
  if (FileSize(fd) < sizeof(Elf32_Ehdr)) return false;
  const Bytes start = ReadRange(fd, 0, sizeof(Elf32_Ehdr));
  if (start.size() < sizeof(Elf32_Ehdr) || !AsText(start).starts_with(ELFMAG)) return false;
  const auto type = Load<Elf32_Ehdr>(start.data()).e_type;
  return type != ET_CORE && type != ET_CORE << 8;
}

bool IsFolder(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
}

Result<UniqueFd> Reopen(int fd, int flags) {
  return OpenFile(fmt::format("/proc/thread-self/fd/{}", fd), flags);
}

}  // namespace

Result<> WorkerFiles::OpenFolder() {
  if (config_.spec.history.interval) {
    AUXREEL_ASSIGN(profiles_,
                   ProfileFolder::Open(config_.spec.history, ProfileFolder::Moment::Now()));
  }
  if (!config_.rotation) return {};
  AUXREEL_ASSIGN(folder_, RotatingFolder::Open(*config_.rotation));
  return {};
}

call::File WorkerFiles::Serve(const call::OpenMapped& request) {
  const MmapRecord mapping = request.mapping.record();
  // An emulated program writes its own records, so only the rights of its user set a bound.
  const bool named = config_.spec.emulate || live_.maps.Has(mapping);
  if (!live_.files || !IsPlainPath(request.mapping.path) || !named) {
    return Withheld("a file that no record has named");
  }
  AUXREEL_ASSIGN(UniqueFd file, live_.files->OpenMapped(mapping));
  // The copy of a vdso can be written, and so made to grow.
  return mapping.path == kVdsoName ? ReopenRegularFile(file.get()) : std::move(file);
}

call::File WorkerFiles::Serve(const call::OpenAs& request) const {
  if (!live_.files || !IsPlainPath(request.path)) return Withheld("that path");
  AUXREEL_ASSIGN(UniqueFd file, live_.files->OpenAs(request.pid, request.path));
  const bool perf_map = request.path == fmt::format("/tmp/perf-{}.map", request.pid);
  if (!perf_map && !IsProgram(file.get())) return Withheld(request.path);
  return file;
}

call::File WorkerFiles::Serve(const call::OpenKernelFile& request) const {
  const std::string& name = request.name;
  const bool known = name == "kallsyms" || name == "modules" || name == "notes" ||
                     (name == "kcore" && live_.maps.sees_kernel());
  if (!live_.files || !known) return Withheld("that file of the kernel's");
  return live_.files->OpenKernelFile(name);
}

Result<Bytes> WorkerFiles::Serve(const call::ReadBpfCode& request) const {
  if (!live_.files || !live_.maps.sees_kernel()) return Withheld("the kernel's code");
  return live_.files->ReadBpfCode(request.address);
}

// The recording with its parts, and the folder that stands for the recorded host.
bool WorkerFiles::BelongsToReplay(const std::string& path) const {
  namespace fs = std::filesystem;
  if (config_.replay.empty()) return false;
  const std::string& symfs = config_.spec.decode.symfs;
  const fs::path parent = fs::path(config_.replay).parent_path();
  const fs::path folder = parent.empty() ? "." : parent;
  const auto is_below = [&](const std::string& top) {
    if (top.empty() || !path.starts_with(top)) return false;
    const std::string_view rest = std::string_view(path).substr(top.size());
    const bool apart = rest.empty() || rest.starts_with('/') || top.ends_with('/');
    return apart && std::ranges::count(Split(rest, '/'), "..") == 0;
  };
  const auto matches = [&](const char* pattern) {
    return fnmatch(pattern, path.c_str(), FNM_PATHNAME) == 0;
  };
  const std::string name(FileName(path));
  const bool beside = path == folder || (path == folder / name && name.starts_with("data."));
  return is_below(config_.replay) || is_below(parent / "kcore_dir") || is_below(symfs) || beside ||
         std::ranges::any_of(kReplayPaths, matches) || name.starts_with("jit-");
}

call::File WorkerFiles::Serve(const call::OpenPath& request) const {
  const std::string& path = request.path;
  if (account_.member() || (config_.replay.empty() && !locating_) || !IsPlainPath(path)) {
    return Withheld("files by their paths");
  }
  const bool belongs = BelongsToReplay(path);
  // Anybody can leave a link in the place of a JIT's file.
  const bool of_jit = path.starts_with("/tmp/perf-") || FileName(path).starts_with("jit-");
  const int flags = (request.flags & (O_DIRECTORY | O_NOFOLLOW)) | (of_jit ? O_NOFOLLOW : 0);
  AUXREEL_ASSIGN(const UniqueFd handle, OpenFile(path, O_PATH | flags));
  if (belongs && IsFolder(handle.get())) return Reopen(handle.get(), O_RDONLY | O_DIRECTORY);
  auto file = ReopenRegularFile(handle.get());
  if (!file) return WithContext(file.error(), path);
  if (belongs || IsProgram(file->get())) return file;
  return Fail("{} is not an ELF program or library", path);
}

call::File WorkerFiles::Serve(const call::NewScratchFile& request) {
  if (request.in_memory)
    return MakeMemoryFile().and_then([&](UniqueFd file) { return Lend(std::move(file)); });
  if (config_.replay.empty()) return Withheld("temporary files");
  AUXREEL_ASSIGN(TemporaryFile file, TemporaryFile::In(TemporaryFolder()));
  return std::move(file).Release();
}

Result<> WorkerFiles::Serve(const call::AppendFrame& request) const {
  if (!folder_) return Fail("this recording keeps no files");
  return folder_->Append(request.frame, request.first);
}

Result<> WorkerFiles::Serve(const call::KeepProfile& request) {
  if (!profiles_) return Fail("this recording keeps no profiles");
  return profiles_->Keep({Date(request.start), Date(request.end)}, request.pprof,
                         ProfileFolder::Moment::Now());
}

call::File WorkerFiles::Serve(const call::NewSnapshot& /*request*/) {
  if (triggers_ == nullptr) return UniqueFd();
  AUXREEL_ASSIGN(UniqueFd file, triggers_->NewFile());
  return file && config_.folder().empty() ? Lend(std::move(file)) : std::move(file);
}

Result<std::string> WorkerFiles::Serve(const call::KeepSnapshot& request) const {
  if (triggers_ == nullptr) return Fail("the recording has ended");
  return triggers_->Keep(request.written, request.incomplete);
}

// What is written to a file in memory is in no process's figures, so we keep the file to measure
// it. The worker's opening of it holds a lock, which it may not release but by closing and
// unmapping it: flock(2).
call::File WorkerFiles::Lend(UniqueFd file) {
  const std::size_t most = account_.member() ? kMaxLentToMember : kMaxLent;
  if (lent_.size() >= std::min<std::size_t>(most, 16)) MeasureMemory();
  if (lent_.size() >= most) return SystemFailure(EMFILE, "cannot make a file in memory");
  AUXREEL_ASSIGN(UniqueFd theirs, Reopen(file.get(), O_RDWR));
  if (flock(theirs.get(), LOCK_SH | LOCK_NB) != 0) return FailErrno("cannot lock a file in memory");
  lent_.push_back(std::move(file));
  return theirs;
}

std::uint64_t WorkerFiles::MeasureMemory() {
  std::erase_if(lent_,
                [](const UniqueFd& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; });
  std::uint64_t bytes = 0;
  for (const UniqueFd& file : lent_) {
    struct stat status{};
    fstat(file.get(), &status);
    bytes += static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE;
  }
  return bytes;
}

}  // namespace auxreel

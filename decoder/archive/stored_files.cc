#include "decoder/archive/stored_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/text.h"
#include "decoder/archive/embedded_files.h"
#include "decoder/program/clock_reading.h"
#include "decoder/program/debug_file.h"
#include "decoder/program/image.h"
#include "proto/event/session.h"
#include "proto/names/carried_names.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

// When files and processes of this host came to be, to tell which are younger than a recording.
using WallTime = std::chrono::nanoseconds;  // Since 1970.

struct FileAge {
  WallTime born{};     // Where the file system does not say, the last write.
  WallTime changed{};  // Of the inode, which `cp -p` and `touch` cannot set back.
};

WallTime ToWallTime(const auto& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

FileAge AgeOf(int fd) {
  struct statx status{};
  statx(fd, "", AT_EMPTY_PATH, STATX_BTIME | STATX_MTIME | STATX_CTIME, &status);
  return {ToWallTime((status.stx_mask & STATX_BTIME) != 0 ? status.stx_btime : status.stx_mtime),
          ToWallTime(status.stx_ctime)};
}

std::optional<WallTime> LastWritten(const std::string& path) {
  struct stat status{};
  const UniqueFd file = OpenFile(path, O_PATH).value_or(UniqueFd());
  if (fstat(file.get(), &status) != 0 || S_ISFIFO(status.st_mode)) return std::nullopt;
  // A folder's own time is that of its last new part, which is from the start of the recording.
  if (S_ISDIR(status.st_mode)) return LastWritten(path + "/data");
  return ToWallTime(status.st_mtim);
}

// Nothing if there is no such process.
std::optional<WallTime> ProcessStart(std::int32_t pid) {
  constexpr std::size_t kStartTime =
      19;  // Counted from the field after the name: proc_pid_stat(5).
  const std::string line = ReadFile(fmt::format("/proc/{}/stat", pid)).value_or("");
  const auto fields = Split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  const auto ticks = fields.size() > kStartTime ? ParseUnsigned(fields[kStartTime]) : std::nullopt;
  if (!ticks) return std::nullopt;
  const WallTime tick = WallTime(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK);
  return ReadClock(CLOCK_REALTIME) - ReadClock(CLOCK_BOOTTIME) +
         static_cast<WallTime::rep>(*ticks) * tick;
}

using embedded::Role;

constexpr std::string_view kRemedy =
    "Put the recorded file under a folder, and name that in --symfs.";

std::string DefaultCache() {
  if (const char* folder = std::getenv("PERF_BUILDID_DIR")) return folder;
  const char* home = std::getenv("HOME");
  return fmt::format("{}/.debug", home != nullptr ? home : "");
}

bool Is32BitVdso(std::string_view path, std::uint64_t address) {
  return path == kVdsoName && address <= UINT32_MAX;
}

bool Describes(const embedded::EmbeddedHeader& header, const MmapRecord& mapping) {
  if (mapping.path == kVdsoName) {
    return Is32BitVdso(header.path, header.address) == Is32BitVdso(mapping.path, mapping.start);
  }
  if (mapping.inode == 0 && mapping.build_id.size != 0)
    return SameBuild(header.build_id, mapping.build_id);
  return header.inode == mapping.inode && header.inode_generation == mapping.inode_generation &&
         header.device_major == mapping.device_major && header.device_minor == mapping.device_minor;
}

// What the recording says of where it was made.
struct Origin {
  bool this_host = false;
  bool other_host = false;  // Neither, if it does not name one.
  bool this_kernel = false;
  BuildId kernel_id;
  std::multimap<std::string, BuildId, std::less<>> listed_ids;
};

class StoredFiles final : public FileOpener {
 public:
  explicit StoredFiles(StoredFilesOptions options)
      : symfs_(std::move(options.symfs)),
        recording_(std::move(options.recording)),
        cache_(options.build_id_cache.empty() ? DefaultCache()
                                              : std::move(options.build_id_cache)) {
    if (!recording_.empty()) written_at_ = LastWritten(recording_);
    for (const Attachment& attachment : options.attachments) OnAttachment(attachment);
  }

  [[nodiscard]] bool live() const override { return false; }

  void OnSession(const Session& session) override {
    utsname host{};
    uname(&host);
    auto origin = std::make_shared<Origin>();
    origin->this_host = session.hostname == host.nodename;
    origin->other_host = !origin->this_host && !session.hostname.empty();
    for (const FileBuildId& file : session.build_ids) {
      origin->listed_ids.emplace(file.path, file.id);
      if (file.path == kKernelName) origin->kernel_id = file.id;
    }
    const std::string notes = ReadFile("/sys/kernel/notes").value_or("");
    origin->this_kernel = origin->kernel_id.size != 0
                              ? SameBuild(origin->kernel_id, FindBuildIdNote(AsBytes(notes)))
                              : origin->this_host && session.os_release == host.release;
    const std::lock_guard lock(mutex_);
    origin_ = std::move(origin);
  }

  void OnAttachment(const Attachment& attachment) override {
    const std::lock_guard lock(mutex_);
    embedded_.Add(attachment);
    if (attachment.size() > kMaxNamesSize) return;
    if (attachment.kind() == OwnKind::kNames) names_.Add(attachment.ReadAll().value_or(Bytes()));
    if (attachment.kind() != OwnKind::kClocks) return;
    if (const auto reading = ClockReading::Parse(attachment.ReadAll().value_or(Bytes()))) {
      clocks_[reading->monotonic_ns] = *reading;
    }
  }

  const CarriedName* NameAt(const MmapRecord& mapping, std::uint64_t offset,
                            PerfTime time) override {
    const std::lock_guard lock(mutex_);
    return names_.Find(mapping, offset, time);
  }

  std::optional<PerfTime> FromMonotonic(std::uint64_t ns) override {
    const std::lock_guard lock(mutex_);
    if (clocks_.empty()) return std::nullopt;
    const auto next = clocks_.lower_bound(ns);
    const ClockReading& reading = (next == clocks_.end() ? std::prev(next) : next)->second;
    return reading.records.ns != 0 ? std::optional(reading.FromMonotonic(ns)) : std::nullopt;
  }

  Result<UniqueFd> OpenFrames(const MmapRecord& mapping) override {
    return ExtractCarried(Role::kFrames, mapping);
  }

  Result<UniqueFd> OpenInlineTable(const MmapRecord& mapping) override {
    return ExtractCarried(Role::kInlineTable, mapping);
  }

  Result<UniqueFd> OpenMapped(const MmapRecord& recorded) override {
    AUXREEL_ASSIGN(const auto carried, FindCarried(Role::kMapped, recorded));
    if (carried) return OpenCarried(*carried);

    MmapRecord mapping = recorded;
    if (mapping.build_id.size == 0) {
      const std::lock_guard lock(mutex_);
      mapping.build_id = names_.BuildIdOf(recorded);
    }
    auto file = mapping.path == kVdsoName ? OpenVdso(mapping) : OpenAtPath(mapping);
    if (file) return file;
    for (const char* name : {"elf", "vdso"}) {
      if (auto cached = OpenCached(ToHex(mapping.build_id), name)) return cached;
    }
    // The kernel adapts the vdso's code to the CPU, so a server's copy will not do.
    if (debug_server() != nullptr && mapping.build_id.size != 0 && mapping.path != kVdsoName) {
      auto fetched =
          debug_server()->Fetch(DebugServer::Kind::kProgram, mapping.build_id, mapping.path);
      if (fetched && SameBuild(ReadBuildId(fetched->get()), mapping.build_id)) return fetched;
    }
    return Fail("{}.\n{}", file.error().message, kRemedy);
  }

  Result<UniqueFd> OpenAs(std::int32_t pid, const std::string& path) override {
    // The recording has only a debug file's symbols, so the whole file is better where it is here.
    if (path.starts_with(kDebugByBuildId)) {
      if (auto file = OpenRegularFile(symfs_ + path)) return file;
      std::string id =
          std::filesystem::path(path.substr(kDebugByBuildId.size())).replace_extension();
      std::erase(id, '/');
      if (auto cached = OpenCached(id, "debug")) return cached;
      if (auto carried = ExtractLast(Role::kByPath, path)) return carried;
      return OpenCached(id, "elf");
    }
    if (auto carried = ExtractLast(Role::kByPath, path)) return carried;
    if (!path.starts_with("/tmp/perf-") || !path.ends_with(".map")) {
      return OpenRegularFile(symfs_ + path);
    }
    // Anyone can leave a link in /tmp, and another host's pids mean nothing here.
    if (symfs_.empty() && !origin()->this_host) return Fail("it was recorded on another host");
    AUXREEL_ASSIGN(const UniqueFd handle, OpenFile(symfs_ + path, O_PATH | O_NOFOLLOW));
    if (symfs_.empty() && !MayBeMapOf(pid, handle.get())) return Fail("it is a later process's");
    return ReopenRegularFile(handle.get());
  }

  Result<UniqueFd> OpenKernelFile(std::string_view name) override {
    if (auto carried = name == "kallsyms" ? JoinKallsyms() : ExtractLast(Role::kKernel, name)) {
      return carried;
    }
    const auto recorded = origin();
    for (const std::string& folder : KernelFolders(*recorded)) {
      if (auto file = OpenRegularFile(fmt::format("{}/{}", folder, name))) return file;
    }
    return Fail(
        "the recording has no {}.\nRecord with `auxreel capture` as root, or with "
        "`perf record --kcore`.",
        name);
  }

  Result<Bytes> ReadBpfCode(std::uint64_t address) override {
    const auto files = Carried(Role::kBpf, fmt::format("{:#x}", address));
    // Programs that had one address in turn cannot be told apart here.
    if (files.size() != 1) return Fail("the recording does not have its code");
    return ReadWhole(files.front());
  }

  // A program's name holds the hash of its instructions. Release 0.1.0 stored none.
  Result<Bytes> ReadNamedBpfCode(std::uint64_t address, std::string_view name) override {
    const auto files = Carried(Role::kBpf, fmt::format("{:#x} {}", address, name));
    return files.empty() ? ReadBpfCode(address) : ReadWhole(files.front());
  }

 private:
  static constexpr std::uint64_t kMaxNamesSize = 256 << 20;

  static Result<Bytes> ReadWhole(const EmbeddedFiles::File& carried) {
    AUXREEL_ASSIGN(const UniqueFd file, EmbeddedFiles::Extract(carried));
    return ReadRange(file.get(), 0, std::min(carried.size, kMaxNamesSize));
  }

  std::vector<EmbeddedFiles::File> Carried(Role role, std::string_view path) const {
    const std::lock_guard lock(mutex_);
    return embedded_.Find(role, path);
  }

  Result<std::optional<EmbeddedFiles::File>> FindCarried(Role role,
                                                         const MmapRecord& mapping) const {
    std::optional<EmbeddedFiles::File> found;
    for (EmbeddedFiles::File& file : Carried(role, mapping.path)) {
      if (!Describes(file.header, mapping)) continue;
      const bool ambiguous = found && KindOf(mapping) == Image::Kind::kFile &&
                             !SameBuild(found->header.build_id, file.header.build_id) &&
                             file.number != found->number;
      if (ambiguous) return Fail("it was written over during the recording.");
      found = std::move(file);
    }
    return found;
  }

  Result<UniqueFd> ExtractCarried(Role role, const MmapRecord& mapping) const {
    AUXREEL_ASSIGN(const auto carried, FindCarried(role, mapping));
    if (!carried) return Fail("the recording does not have it");
    return EmbeddedFiles::Extract(*carried);
  }

  // Modules that were loaded during the recording have a list of their own.
  Result<UniqueFd> JoinKallsyms() const {
    Bytes text;
    for (const EmbeddedFiles::File& part : Carried(Role::kKernel, "kallsyms")) {
      AUXREEL_ASSIGN(const Bytes lines, ReadWhole(part));
      if (text.size() + lines.size() <= kMaxNamesSize) Append(text, lines);
    }
    if (text.empty()) return Fail("the recording does not have it");
    return MakeMemoryFile(text);
  }

  // By the wall clock: when the recording last looked at its files, or else was last written to.
  std::optional<WallTime> Ended() const {
    const std::lock_guard lock(mutex_);
    if (clocks_.empty()) return written_at_;
    return WallTime(static_cast<WallTime::rep>(clocks_.rbegin()->second.wall_ns));
  }

  // Pids are used again. A process that still runs may write its map at any time, as on request.
  bool MayBeMapOf(std::int32_t pid, int fd) const {
    const auto ended = Ended();
    if (!ended) return true;
    if (const auto started = ProcessStart(pid); started && *started <= *ended) return true;
    // Another tool's recording has no copy, so it needs a map that went on growing.
    const FileAge age = AgeOf(fd);
    const std::lock_guard lock(mutex_);
    return (clocks_.empty() ? age.born : age.changed) <= *ended;
  }

  std::shared_ptr<const Origin> origin() const {
    const std::lock_guard lock(mutex_);
    return origin_;
  }

  // The very same file on disk saves the time and memory of unpacking, and has its DWARF.
  Result<UniqueFd> OpenCarried(const EmbeddedFiles::File& carried) const {
    if (carried.header.path.starts_with('/')) {
      auto file = OpenRegularFile(symfs_ + carried.header.path);
      if (file && FileSize(file->get()) == carried.size &&
          SameBuild(ReadBuildId(file->get()), carried.header.build_id)) {
        return file;
      }
    }
    return EmbeddedFiles::Extract(carried);
  }

  Result<UniqueFd> ExtractLast(Role role, std::string_view path) const {
    const auto files = Carried(role, path);
    if (files.empty()) return Fail("the recording does not have it");
    return EmbeddedFiles::Extract(files.back());
  }

  Result<UniqueFd> OpenAtPath(const MmapRecord& mapping) const {
    const std::string_view path = WithoutDeleted(mapping.path);
    auto file = OpenRegularFile(fmt::format("{}{}", symfs_, path));
    if (!file && !symfs_.empty()) {
      const std::string_view name = FileName(path);
      if (auto flat = OpenRegularFile(fmt::format("{}/{}", symfs_, name))) file = std::move(flat);
    }
    if (!file) return file;

    if (mapping.build_id.size != 0) {
      const BuildId found = ReadBuildId(file->get());
      if (SameBuild(found, mapping.build_id)) return file;
      return Fail("the file there now has the build id {}, and the one that ran had {}",
                  found.size != 0 ? ToHex(found) : "(none)", ToHex(mapping.build_id));
    }
    if (symfs_.empty()) AUXREEL_TRY(CheckWithoutBuildId(file->get(), mapping));
    return file;
  }

  // Only the very file that ran will do, and only if nobody has written to it since.
  Result<> CheckWithoutBuildId(int fd, const MmapRecord& mapping) const {
    if (origin()->other_host) {
      return Fail("it ran on another host, and no build id shows the file here to be the same");
    }
    if (!HasRecordedInode(fd, mapping)) return Fail("the file there now is not the one that ran");
    const auto ended = Ended();
    if (ended && KindOf(mapping) != Image::Kind::kJitDump && AgeOf(fd).changed > *ended) {
      return Fail("the file there has changed since the recording");
    }
    return {};
  }

  // The kernel adapts the vdso's code to the CPU, so a build id alone does not vouch for it.
  Result<UniqueFd> OpenVdso(const MmapRecord& mapping) const {
    const bool is_32_bit = Is32BitVdso(mapping.path, mapping.start);
    if (!symfs_.empty()) {
      return OpenRegularFile(symfs_ + (is_32_bit ? "/[vdso32]" : "/[vdso]"));
    }
    const auto recorded = origin();
    if (is_32_bit) {
      const auto listed = recorded->listed_ids.find("[vdso32]");
      if (listed != recorded->listed_ids.end()) return OpenCached(ToHex(listed->second), "vdso");
    } else if (recorded->this_host && recorded->this_kernel) {
      return CopyOwnVdso();
    }
    return Fail("it is that of another host or kernel");
  }

  Result<UniqueFd> OpenCached(const std::string& id, std::string_view name) const {
    if (id.size() < 3) return Fail("it has no build id");
    const std::string entry =
        fmt::format("{}/.build-id/{}/{}", cache_, id.substr(0, 2), id.substr(2));
    if (auto file = OpenRegularFile(fmt::format("{}/{}", entry, name))) return file;
    return OpenRegularFile(entry);  // As older versions of perf have it.
  }

  [[nodiscard]] std::vector<std::string> KernelFolders(const Origin& recorded) const {
    std::vector<std::string> folders;
    if (!recording_.empty()) folders.push_back(recording_ + "/kcore_dir");
    if (recording_.ends_with("/data")) {
      folders.push_back(std::filesystem::path(recording_).replace_filename("kcore_dir"));
    }
    if (!symfs_.empty()) folders.push_back(symfs_ + "/proc");
    if (recorded.this_kernel && recorded.this_host) folders.emplace_back("/proc");
    if (recorded.kernel_id.size != 0) {
      folders.push_back(fmt::format("{}/{}/{}", cache_, kKernelName, ToHex(recorded.kernel_id)));
    }
    return folders;
  }

  const std::string symfs_;
  const std::string recording_;
  const std::string cache_;
  std::optional<WallTime> written_at_;

  mutable std::mutex mutex_;
  EmbeddedFiles embedded_;
  CarriedNames names_;
  std::map<std::uint64_t, ClockReading> clocks_;  // By CLOCK_MONOTONIC.
  std::shared_ptr<const Origin> origin_ = std::make_shared<Origin>();
};

}  // namespace

std::unique_ptr<FileOpener> MakeStoredFiles(StoredFilesOptions options) {
  return std::make_unique<StoredFiles>(std::move(options));
}

}  // namespace auxreel

#include "decoder/code/stored_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/file.h"
#include "base/regular_file.h"
#include "base/text.h"
#include "decoder/code/debug_file.h"
#include "decoder/code/embedded_files.h"
#include "decoder/code/image.h"
#include "proto/event/session.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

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
  bool this_kernel = false;
  BuildId kernel_id;
  std::multimap<std::string, BuildId, std::less<>> listed_ids;
};

class StoredFiles final : public FileOpener {
 public:
  explicit StoredFiles(StoredFilesOptions options)
      : symfs_(std::move(options.symfs)),
        recording_(std::move(options.recording)),
        cache_(options.build_id_cache.empty() ? DefaultCache() : std::move(options.build_id_cache)),
        embedded_(options.attachments) {}

  [[nodiscard]] bool live() const override { return false; }

  void OnSession(const Session& session) override {
    utsname host{};
    uname(&host);
    auto origin = std::make_shared<Origin>();
    origin->this_host = session.hostname == host.nodename;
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

  Result<UniqueFd> OpenMapped(const MmapRecord& mapping) override {
    const EmbeddedFiles::File* carried = nullptr;
    for (const auto* file : embedded_.Find(Role::kMapped, mapping.path)) {
      if (!Describes(file->header, mapping)) continue;
      const bool ambiguous = carried != nullptr && KindOf(mapping) == Image::Kind::kFile &&
                             !SameBuild(carried->header.build_id, file->header.build_id);
      if (ambiguous) return Fail("it was written over during the recording.");
      carried = file;
    }
    if (carried != nullptr) return OpenCarried(*carried);

    auto file = mapping.path == kVdsoName ? OpenVdso(mapping) : OpenAtPath(mapping);
    if (file) return file;
    for (const char* name : {"elf", "vdso"}) {
      if (auto cached = OpenCached(ToHex(mapping.build_id), name)) return cached;
    }
    return Fail("{}.\n{}", file.error().message, kRemedy);
  }

  Result<UniqueFd> OpenAs(std::int32_t /*pid*/, const std::string& path) override {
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
    return ReopenRegularFile(handle.get());
  }

  Result<UniqueFd> OpenKernelFile(std::string_view name) override {
    if (auto carried = ExtractLast(Role::kKernel, name)) return carried;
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
    const auto files = embedded_.Find(Role::kBpf, fmt::format("{:#x}", address));
    // Programs that had one address in turn cannot be told apart here.
    if (files.size() != 1) return Fail("the recording does not have its code");
    AUXREEL_ASSIGN(const UniqueFd file, EmbeddedFiles::Extract(*files.front()));
    return ReadRange(file.get(), 0, std::min(files.front()->size, kMaxBpfSize));
  }

 private:
  static constexpr std::uint64_t kMaxBpfSize = 64 << 20;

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
    const auto files = embedded_.Find(role, path);
    if (files.empty()) return Fail("the recording does not have it");
    return EmbeddedFiles::Extract(*files.back());
  }

  Result<UniqueFd> OpenAtPath(const MmapRecord& mapping) const {
    std::string_view path = mapping.path;
    constexpr std::string_view kDeleted = " (deleted)";
    const bool deleted = path.ends_with(kDeleted);
    if (deleted) path.remove_suffix(kDeleted.size());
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
    // Without a build id, the inode decides wherever it can be compared or there is cause for
    // doubt.
    struct stat status{};
    fstat(file->get(), &status);
    const auto recorded = origin();
    const bool comparable =
        recorded->this_host && status.st_dev == makedev(mapping.device_major, mapping.device_minor);
    const bool doubtful = deleted || recorded->listed_ids.count(mapping.path) > 1;
    if (symfs_.empty() && (comparable || doubtful) && !HasRecordedInode(file->get(), mapping)) {
      return Fail("the file there now is not the one that ran");
    }
    return file;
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
  const EmbeddedFiles embedded_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Origin> origin_ = std::make_shared<Origin>();
};

}  // namespace

std::unique_ptr<FileOpener> MakeStoredFiles(StoredFilesOptions options) {
  return std::make_unique<StoredFiles>(std::move(options));
}

}  // namespace auxreel

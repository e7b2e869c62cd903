#include "decoder/program/image_store.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "base/file.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/jit_dump.h"
#include "decoder/program/kernel_files.h"
#include "decoder/program/nested_programs.h"
#include "decoder/program/page_cache.h"
#include "decoder/program/perf_map.h"
#include "proto/event/session.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

using Page = ImageStore::Page;
using Kind = Image::Kind;

constexpr std::size_t kFilePageSize = 4 * ImageStore::kPageAlignment;
constexpr std::size_t kPageOverlap = 64;
constexpr std::size_t kIdleImages = 1024;  // Kept for the next process that maps them.
constexpr std::size_t kMaxNotices = 16;
constexpr std::size_t kMaxNestedPrograms = 64;  // In one file.

// Changes when a file is written to.
using FileStamp = std::tuple<off_t, time_t, long>;

FileStamp StampOf(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

bool IsDeleted(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

// An image, and what the store knows of it under its lock.
struct Entry final : Image {
  Entry(Kind kind, std::uint64_t id, const MmapRecord& mapping, std::string name)
      : Image(kind, id, mapping, std::move(name)), mapper(record()) {}

  MmapRecord mapper;  // The latest, whose process is the likeliest to be alive.
  std::uint64_t last_use = 0;
  SharedFd file;
  std::optional<Error> error;  // Why there is no file.
  std::optional<FileStamp> stamp;
  BuildId found_id;
  std::shared_ptr<const Page> bpf_code;
  std::optional<NestedPrograms> nested;
  std::map<std::uint64_t, std::shared_ptr<Entry>> programs;  // Those, by where they start.
};

Entry& EntryOf(const Image& image) { return const_cast<Entry&>(static_cast<const Entry&>(image)); }

// The path, what identifies the file, and a number that keeps apart what must not be shared.
using Key = std::tuple<std::string, BuildId, std::uint32_t, std::uint32_t, std::uint64_t,
                       std::uint64_t, std::uint64_t>;

Key KeyOf(const MmapRecord& record, std::uint64_t owner) {
  return {std::string(record.path),
          record.build_id,
          record.device_major,
          record.device_minor,
          record.inode,
          record.inode_generation,
          owner};
}

}  // namespace

// Every method expects `mutex` to be held.
class ImageStore::State {
 public:
  State(FileOpener& file_opener, const ImageLimits& limits)
      : opener(file_opener), kernel(file_opener), pages_(limits.page_bytes), limits_(limits) {}

  void OnSession(const Session& session) {
    opener.OnSession(session);
    has_trace_ = session.pt.has_value();
    clock.emulated = session.emulated;
    clock.readable = opener.live() && !session.emulated;
    clock.tsc = session.pt ? session.pt->time : std::nullopt;
    for (const EventInfo& event : session.events) {
      if (event.attr.use_clockid) clock.monotonic = event.attr.clockid == CLOCK_MONOTONIC;
    }
    listed_ids_.clear();
    for (const FileBuildId& file : session.build_ids) {
      if (IsGuestMode(file.cpu_mode)) continue;
      // A path that held two files says nothing of which one a mapping had.
      const auto [listed, added] = listed_ids_.try_emplace(file.path, file.id);
      if (!added && !SameBuild(listed->second, file.id)) listed->second = {};
    }
  }

  Result<> AddBare(UniqueFd file, const std::string& name, std::uint64_t address) {
    std::vector<GElf_Phdr> segments;
    if (const auto elf = ElfFile::Open(file.get())) {
      segments = elf->Segments(PT_LOAD);
    } else {
      segments.push_back({.p_flags = PF_X, .p_filesz = FileSize(file.get())});
    }
    std::erase_if(segments, [](const GElf_Phdr& segment) { return segment.p_filesz == 0; });
    if (segments.empty()) return Fail("{} holds no code that could be loaded", name);

    // Being in no list, it is never closed.
    const auto entry =
        std::make_shared<Entry>(Kind::kFile, ++last_id_, MmapRecord{.path = name}, name);
    entry->found_id = ReadBuildId(file.get());
    entry->file = std::make_shared<UniqueFd>(std::move(file));
    bare_images_.push_back(entry);
    for (const GElf_Phdr& segment : segments) {
      const std::uint64_t start = address + segment.p_vaddr;
      bare_mappings.push_back({start, start + segment.p_filesz, segment.p_offset,
                               (segment.p_flags & PF_X) != 0, entry.get()});
    }
    return {};
  }

  std::shared_ptr<const Image> Find(const MmapRecord& record) {
    const Kind kind = KindOf(record);
    const Key key = KeyOf(record, OwnerOf(kind, record));
    std::shared_ptr<Entry> entry = Intern(key, kind, record);
    if (!opener.live() || (record.prot & PROT_EXEC) == 0) return entry;

    // The process that mapped it before may have been gone too soon, or the file may have been
    // written over since.
    entry->mapper = record;
    entry->mapper.path = entry->record().path;
    entry->error.reset();
    if (const auto file = Open(*entry); file && IsUnchanged(*entry, (*file)->get())) return entry;
    if (!entry->stamp) return entry;
    images_.erase(key);
    entry = Intern(key, kind, record);
    std::ignore = Open(*entry);
    return entry;
  }

  std::shared_ptr<const Image> Find(const KsymbolRecord& record) {
    const Kind kind = record.kind == PERF_RECORD_KSYMBOL_TYPE_BPF ? Kind::kBpf : Kind::kTrampoline;
    const MmapRecord place{.start = record.address, .size = record.size, .path = record.name};
    const auto entry = Intern(KeyOf(place, record.address), kind, place);
    if (kind == Kind::kBpf && opener.live() && has_trace_) ReadBpfCode(*entry);
    return entry;
  }

  std::shared_ptr<const Page> ReadPage(Entry& entry, std::uint64_t offset) {
    if (entry.kind() == Kind::kBpf && !ReadBpfCode(entry)->bytes.empty()) return entry.bpf_code;
    const std::size_t size = entry.kind() == Kind::kFile ? kFilePageSize : kPageAlignment;
    const std::uint64_t start = offset / size * size;
    auto shared = pages_.Find({entry.id(), start});
    if (!shared) {
      auto page = ReadUncached(entry, start, size + kPageOverlap, offset);
      if (!page) Notice(entry, page.error());
      shared = std::make_shared<const Page>(std::move(page).value_or(Page{}));
      if (!shared->bytes.empty()) pages_.Add({entry.id(), start}, shared);
    }

    // An image has one notice, so this gives way to a failure above.
    if (entry.kind() == Kind::kFile && shared->From(offset).empty()) {
      Notice(entry, {"it ends before the code that ran, so it was truncated.\nPut it back whole."});
    }
    return shared;
  }

  Result<SharedFd> Open(Entry& entry) {
    entry.last_use = ++uses_;
    if (entry.file) return entry.file;
    // A perf map may appear at any time.
    if (entry.error && entry.kind() != Kind::kAnonymous) return Failure(*entry.error);
    auto file = OpenAndCheck(entry);
    if (!file) {
      entry.error = file.error();
      return Failure(file.error());
    }
    if (open_.size() >= limits_.open_files) CloseOne();
    open_.push_back(std::static_pointer_cast<const Entry>(entry.shared_from_this()));
    return entry.file = std::make_shared<UniqueFd>(*std::move(file));
  }

  Program ProgramAt(Entry& entry, std::uint64_t offset) {
    if (entry.kind() != Kind::kFile || (entry.nested && entry.nested->IsOwnCode(offset))) {
      return {&entry};
    }
    const auto file = Open(entry);
    if (!file) return {&entry};
    const int fd = (*file)->get();
    if (!entry.nested && entry.nested.emplace(fd).IsOwnCode(offset)) return {&entry};
    const auto place = entry.nested->Find(fd, offset);
    if (!place) return {&entry};
    if (!entry.programs.contains(place->offset)) {
      if (entry.programs.size() == kMaxNestedPrograms) return {&entry};
      // Being in no list, it is never closed.
      const auto inner =
          std::make_shared<Entry>(Kind::kFile, ++last_id_, entry.record(), entry.name());
      inner->file =
          std::make_shared<UniqueFd>(NestedPrograms::Extract(fd, *place).value_or(UniqueFd()));
      entry.programs[place->offset] = inner;
    }
    return {entry.programs[place->offset].get(), place->offset};
  }

  void CloseUnmapped() {
    std::erase_if(open_, [this](const std::weak_ptr<const Entry>& weak) {
      if (weak.use_count() > 1) return false;
      const auto entry = weak.lock();
      if (!entry) return true;
      // No process will map it again, so what has been read from it can go too.
      const auto listed = images_.find(KeyOf(entry->record(), 0));
      if (listed != images_.end() && listed->second == entry && IsDeleted(entry->file->get())) {
        images_.erase(listed);
      }
      EntryOf(*entry).file.reset();
      return true;
    });
  }

  [[nodiscard]] BuildId RecordedIdOf(const Image& image) const {
    if (image.record().build_id.size != 0) return image.record().build_id;
    // perf lists the 64-bit vdso under the name that a 32-bit process's has too.
    if (image.name() == kVdsoName && image.record().start <= UINT32_MAX) return {};
    const auto listed = listed_ids_.find(image.name());
    return listed == listed_ids_.end() ? BuildId{} : listed->second;
  }

  void Notice(const Image& image, const Error& error) {
    const bool usual = image.kind() != Kind::kFile && image.kind() != Kind::kKernel;
    if (usual || IsMemoryFile(image.name()) || noticed_.size() == kMaxNotices) return;
    const std::string name(image.kind() == Kind::kKernel ? "the kernel" : image.name());
    if (!noticed_.insert(name).second) return;
    notices.push_back(fmt::format("cannot read the code of {}: {}", name, error.message));
  }

  void AddNotice(const std::string& text) {
    if (noticed_.size() < kMaxNotices && noticed_.insert(text).second) notices.push_back(text);
  }

  void NoticeIfTooLong(const Image& image, int fd) {
    if (image.kind() != Kind::kAnonymous && image.kind() != Kind::kJitDump) return;
    const std::uint64_t limit =
        image.kind() == Kind::kJitDump ? JitDump::kMaxFileSize : PerfMap::kMaxFileSize;
    if (FileSize(fd) <= limit || noticed_.size() == kMaxNotices) return;
    if (!noticed_.insert(image.name()).second) return;
    notices.push_back(fmt::format(
        "only the first {} MiB of {} are read, so later JIT code has no name or an old one.\n"
        "Restart the runtime, or have it write the file anew.",
        limit >> 20, image.name()));
  }

  [[nodiscard]] Usage usage() const { return {images_.size(), open_.size(), pages_.bytes()}; }
  [[nodiscard]] const ImageLimits& limits() const { return limits_; }

  std::mutex mutex;
  FileOpener& opener;
  KernelFiles kernel;
  Clock clock;
  std::vector<Mapping> bare_mappings;
  std::vector<std::string> notices;

 private:
  std::uint64_t OwnerOf(Kind kind, const MmapRecord& record) {
    if (kind == Kind::kAnonymous) return ++last_id_;
    if (kind == Kind::kKernel) return record.start;
    if (record.path == kVdsoName) return record.start <= UINT32_MAX ? 32 : 64;
    // With nothing but a path, two live processes may mean different files.
    const bool identified = record.inode != 0 || record.build_id.size != 0;
    return identified || !opener.live() ? 0 : static_cast<std::uint32_t>(record.pid);
  }

  std::shared_ptr<Entry> Intern(const Key& key, Kind kind, const MmapRecord& record) {
    if (images_.size() >= sweep_at_) DropIdleImages();
    std::shared_ptr<Entry>& entry = images_[key];
    if (!entry) {
      std::string name(record.path);
      if (kind == Kind::kAnonymous) name = fmt::format("/tmp/perf-{}.map", record.pid);
      if (kind == Kind::kKernel && name.starts_with(kKernelName)) {
        kernel.SetReference(record.path.substr(kKernelName.size()), record.file_offset);
        name = kKernelName;
      }
      entry = std::make_shared<Entry>(kind, ++last_id_, record, std::move(name));
    }
    entry->last_use = ++uses_;
    return entry;
  }

  // Those that nobody holds, and that nobody has asked for since the last time.
  void DropIdleImages() {
    std::erase_if(images_, [&](const auto& item) {
      return item.second.use_count() == 1 && item.second->last_use < uses_at_sweep_;
    });
    uses_at_sweep_ = uses_;
    sweep_at_ = images_.size() + std::max(images_.size() / 4, kIdleImages / 2);
  }

  // A deleted file may be lost for good once it is closed, so it goes last.
  void CloseOne() {
    if (std::erase_if(open_, [](const auto& entry) { return entry.expired(); }) > 0) return;
    const auto rank = [](const std::weak_ptr<const Entry>& weak) {
      const bool mapped = weak.use_count() > 1;
      const auto entry = weak.lock();
      const bool deleted = entry && mapped && IsDeleted(entry->file->get());
      return std::tuple(deleted, mapped, entry ? entry->last_use : 0);
    };
    std::vector<std::tuple<bool, bool, std::uint64_t>> ranks(open_.size());
    std::ranges::transform(open_, ranks.begin(), rank);
    const auto victim = open_.begin() + (std::ranges::min_element(ranks) - ranks.begin());
    if (victim == open_.end()) return;
    if (const auto entry = victim->lock()) EntryOf(*entry).file.reset();
    open_.erase(victim);
  }

  Result<UniqueFd> OpenAndCheck(Entry& entry) {
    if (entry.kind() == Kind::kAnonymous) return opener.OpenAs(entry.record().pid, entry.name());
    if (entry.kind() == Kind::kJitDump) return opener.OpenMapped(entry.mapper);
    if (entry.kind() != Kind::kFile) return Fail("it has no file");

    MmapRecord wanted = entry.mapper;
    wanted.build_id = RecordedIdOf(entry);
    AUXREEL_ASSIGN(UniqueFd file, opener.OpenMapped(wanted));
    if (entry.stamp) {
      if (!IsUnchanged(entry, file.get())) return Changed();
      return file;
    }
    if (IsMemoryFile(entry.name())) AUXREEL_TRY(ElfFile::Open(file.get()));
    const BuildId found = ReadBuildId(file.get());
    if (wanted.build_id.size != 0 && !SameBuild(found, wanted.build_id)) {
      return Fail("the file there now has the build id {}, and the one that ran had {}.",
                  found.size != 0 ? ToHex(found) : "(none)", ToHex(wanted.build_id));
    }
    entry.found_id = found;
    entry.stamp = StampOf(file.get());
    return file;
  }

  static Failure Changed() {
    return Fail(
        "it was written over while in use.\nReplace programs by renaming, as install does.");
  }

  static bool IsUnchanged(Entry& entry, int fd) {
    if (!entry.stamp) return true;
    const FileStamp stamp = StampOf(fd);
    if (stamp == entry.stamp) return true;
    if (entry.found_id.size == 0 || ReadBuildId(fd) != entry.found_id) return false;
    entry.stamp = stamp;  // It was only touched.
    return true;
  }

  const std::shared_ptr<const Page>& ReadBpfCode(Entry& entry) {
    if (!entry.bpf_code) {
      const std::uint64_t address = entry.record().start;
      entry.bpf_code = std::make_shared<const Page>(
          Page{address, opener.ReadNamedBpfCode(address, entry.name()).value_or(Bytes())});
    }
    return entry.bpf_code;
  }

  Result<Page> ReadUncached(Entry& entry, std::uint64_t start, std::size_t size,
                            std::uint64_t offset) {
    if (entry.kind() == Kind::kKernel || entry.kind() == Kind::kBpf ||
        entry.kind() == Kind::kTrampoline) {
      return kernel.ReadCode(start, size, offset, /*lasting=*/entry.kind() == Kind::kKernel);
    }
    if (entry.kind() != Kind::kFile) return Page{};
    AUXREEL_ASSIGN(const SharedFd file, Open(entry));
    Page page{start, ReadRange(file->get(), start, size)};
    if (!IsUnchanged(entry, file->get())) return Changed();
    return page;
  }

  PageCache pages_;
  const ImageLimits limits_;
  bool has_trace_ = false;
  std::map<std::string, BuildId> listed_ids_;
  std::map<Key, std::shared_ptr<Entry>> images_;
  std::vector<std::shared_ptr<Entry>> bare_images_;
  std::vector<std::weak_ptr<const Entry>> open_;
  std::set<std::string> noticed_;
  std::uint64_t last_id_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t uses_at_sweep_ = 0;
  std::size_t sweep_at_ = kIdleImages;
};

ImageStore::ImageStore(FileOpener& opener, const ImageLimits& limits)
    : state_(std::make_unique<State>(opener, limits)) {}

ImageStore::~ImageStore() = default;

void ImageStore::OnSession(const Session& session) {
  const std::lock_guard lock(state_->mutex);
  state_->OnSession(session);
}

Result<> ImageStore::AddBareFile(const std::string& path, std::uint64_t address) {
  AUXREEL_ASSIGN(UniqueFd file, OpenRegularFile(path));
  const std::lock_guard lock(state_->mutex);
  return state_->AddBare(std::move(file), path, address);
}

std::optional<Mapping> ImageStore::BareMappingAt(std::uint64_t address) const {
  const std::vector<Mapping>& mappings = state_->bare_mappings;
  const auto found = std::find_if(mappings.rbegin(), mappings.rend(), [&](const Mapping& mapping) {
    return address - mapping.start < mapping.end - mapping.start;
  });
  if (found == mappings.rend()) return std::nullopt;
  return *found;
}

std::shared_ptr<const Image> ImageStore::Find(const MmapRecord& record) {
  const std::lock_guard lock(state_->mutex);
  return state_->Find(record);
}

std::shared_ptr<const Image> ImageStore::Find(const KsymbolRecord& record) {
  const std::lock_guard lock(state_->mutex);
  return state_->Find(record);
}

std::shared_ptr<const Page> ImageStore::ReadPage(const Image& image, std::uint64_t offset) {
  const std::lock_guard lock(state_->mutex);
  return state_->ReadPage(EntryOf(image), offset);
}

Result<SharedFd> ImageStore::Open(const Image& image) {
  const std::lock_guard lock(state_->mutex);
  auto file = state_->Open(EntryOf(image));
  if (!file) state_->Notice(image, file.error());
  if (file) state_->NoticeIfTooLong(image, (*file)->get());
  return file;
}

Result<SharedFd> ImageStore::OpenQuietly(const Image& image) {
  const std::lock_guard lock(state_->mutex);
  return state_->Open(EntryOf(image));
}

Result<SharedFd> ImageStore::OpenFrames(const Image& image) {
  if (auto file = OpenQuietly(image)) return file;
  auto frames = state_->opener.OpenFrames(image.record());
  if (!frames) return Open(image);
  return std::make_shared<UniqueFd>(*std::move(frames));
}

ImageStore::Program ImageStore::ProgramAt(const Image& image, std::uint64_t offset) {
  const std::lock_guard lock(state_->mutex);
  return state_->ProgramAt(EntryOf(image), offset);
}

void ImageStore::CloseUnmapped() {
  const std::lock_guard lock(state_->mutex);
  if (state_->opener.live()) state_->CloseUnmapped();
}

BuildId ImageStore::BuildIdOf(const Image& image) {
  const std::lock_guard lock(state_->mutex);
  Entry& entry = EntryOf(image);
  if (const BuildId id = state_->RecordedIdOf(entry); id.size != 0) return id;
  if (!entry.stamp && entry.kind() == Kind::kFile) std::ignore = state_->Open(entry);
  if (entry.name() == kKernelName && entry.found_id.size == 0 && state_->opener.live()) {
    entry.found_id = FindBuildIdNote(AsBytes(state_->opener.ReadKernelFile("notes")));
  }
  return entry.found_id;
}

std::vector<std::string> ImageStore::TakeNotices() {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->notices, {});
}

void ImageStore::AddNotice(const std::string& text) {
  const std::lock_guard lock(state_->mutex);
  state_->AddNotice(text);
}

ImageStore::Usage ImageStore::usage() const {
  const std::lock_guard lock(state_->mutex);
  return state_->usage();
}

ImageStore::Clock ImageStore::clock() const {
  const std::lock_guard lock(state_->mutex);
  return state_->clock;
}

const ImageLimits& ImageStore::limits() const { return state_->limits(); }
FileOpener& ImageStore::opener() const { return state_->opener; }
KernelFiles& ImageStore::kernel() const { return state_->kernel; }

}  // namespace auxreel

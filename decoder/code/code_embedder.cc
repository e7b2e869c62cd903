#include "decoder/code/code_embedder.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>

#include "base/file.h"
#include "base/regular_file.h"
#include "decoder/code/copy_queue.h"
#include "decoder/code/debug_file.h"
#include "decoder/code/image_store.h"
#include "decoder/code/jit_dump.h"
#include "proto/perfdata/writer.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

using embedded::Role;
using Extents = std::vector<CopyQueue::Extent>;
using File = SharedFd;

constexpr std::uint64_t kBytesPerBatch = 4 << 20;
constexpr std::size_t kMaxKernelText = std::size_t{256} << 20;
constexpr std::size_t kMaxGrowingFiles = 1024;
constexpr auto kGrowthInterval = std::chrono::milliseconds(100);
constexpr CopyQueue::Extent kWhole{0, UINT64_MAX};

File Share(UniqueFd file) { return std::make_shared<UniqueFd>(std::move(file)); }

Extents HeadersOf(const ElfFile& elf) {
  const GElf_Ehdr& header = elf.header();
  return {{0, sizeof header},
          {header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize},
          {header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize}};
}

// What decoding, naming and unwinding read. Data and DWARF are left out.
Extents NeededPartsOf(const ElfFile& elf, bool with_code) {
  Extents extents = HeadersOf(elf);
  for (const GElf_Phdr& note : elf.Segments(PT_NOTE)) {
    extents.push_back({note.p_offset, note.p_filesz});
  }
  for (const GElf_Phdr& load : elf.Segments(PT_LOAD)) {
    if (with_code && (load.p_flags & PF_X) != 0) extents.push_back({load.p_offset, load.p_filesz});
  }
  for (const auto& [handle, header, name] : elf.Sections()) {
    constexpr std::array kTypes{SHT_SYMTAB, SHT_DYNSYM, SHT_STRTAB, SHT_NOTE, SHT_RELA, SHT_REL};
    const bool needed = std::ranges::count(kTypes, header.sh_type) > 0 ||
                        name == ".gnu_debuglink" || (with_code && name.starts_with(".eh_frame"));
    if (needed) extents.push_back({header.sh_offset, header.sh_size});
  }
  return extents;
}

bool HasSymbolTable(const ElfFile& elf) {
  return std::ranges::any_of(
      elf.Sections(), [](const auto& section) { return section.header.sh_type == SHT_SYMTAB; });
}

embedded::EmbeddedHeader HeaderOf(const MmapRecord& record, const BuildId& id) {
  return {Role::kMapped,
          record.device_major,
          record.device_minor,
          record.inode,
          record.inode_generation,
          record.start,
          id,
          std::string(record.path)};
}

}  // namespace

class CodeEmbedder::State {
 public:
  State(ImageStore& images, PerfDataWriter& writer, bool with_code)
      : images_(images), writer_(writer), queue_(writer), wanted_(with_code) {}

  Result<> OnBatch(const Batch& batch) {
    if (batch.session) OnSession(batch.session);
    if (batch.trigger) embeds_ = wanted_;  // A snapshot stands alone, with trace or without.
    for (const Record record : Records(batch.records)) {
      const std::uint32_t type = record.type();
      if (type != PERF_RECORD_MMAP && type != PERF_RECORD_MMAP2 && type != PERF_RECORD_KSYMBOL &&
          type != PERF_RECORD_EXIT) {
        continue;
      }
      const auto owner = session_->events.FindOwner(record);
      if (!owner) continue;
      const auto sideband = ParseSideband(session_->events[*owner].attr, record);
      if (!sideband || IsGuestMode(sideband->cpu_mode)) continue;
      std::visit([&](const auto& body) { On(body); }, sideband->body);
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= next_look_) {
      next_look_ = now + kGrowthInterval;
      for (auto& [key, file] : growing_) CopyGrowth(file);
    }
    AUXREEL_TRY(queue_.Work(kBytesPerBatch));
    return writer_.Flush();
  }

  Result<> Finish() {
    for (auto& [key, file] : growing_) CopyGrowth(file);
    return queue_.Work(UINT64_MAX);
  }

 private:
  // A perf map or a jitdump.
  struct Growing {
    std::shared_ptr<const Image> image;
    std::uint32_t number = 0;
    std::uint64_t copied = 0;
  };

  void OnSession(std::shared_ptr<const Session> session) {
    session_ = std::move(session);
    images_.OnSession(*session_);
    embeds_ = wanted_ && session_->pt;
    embeds_kernel_ =
        embeds_ && std::ranges::any_of(session_->events, [&](const EventInfo& event) {
          return event.attr.type == session_->pt->pmu_type && !event.attr.exclude_kernel;
        });
  }

  void On(const auto& /*other*/) {}

  void On(const MmapRecord& record) {
    const Image::Kind kind = KindOf(record);
    if (kind == Image::Kind::kKernel) {
      if (record.path.starts_with(kKernelName)) ListKernel();
      CopyKernelCode(record.start, record.size);
    } else if ((record.prot & PROT_EXEC) == 0) {
      return;
    } else if (kind == Image::Kind::kFile) {
      OnFile(record);
    } else if (kind == Image::Kind::kAnonymous || kind == Image::Kind::kJitDump) {
      Follow(record);
    }
  }

  void On(const KsymbolRecord& record) {
    if (!embeds_kernel_ || record.unregister) return;
    auto code = record.kind == PERF_RECORD_KSYMBOL_TYPE_BPF
                    ? images_.opener().ReadBpfCode(record.address).and_then(MakeMemoryFile)
                    : Fail("it is no BPF program");
    if (!code) {
      CopyKernelCode(record.address, record.size);
      return;
    }
    const std::string name = fmt::format("{:#x}", record.address);
    queue_.Add(queue_.Introduce({.role = Role::kBpf, .address = record.address, .path = name}),
               Share(*std::move(code)), {kWhole});
  }

  void On(const ExitRecord& record) {
    if (record.pid != record.tid) return;
    auto file = growing_.lower_bound({record.pid, ""});
    while (file != growing_.end() && file->first.first == record.pid) {
      CopyGrowth(file->second);
      file = growing_.erase(file);
    }
  }

  void OnFile(const MmapRecord& record) {
    // The writer lists these itself, so the file is not needed.
    if (!embeds_ && record.build_id.size != 0) return;
    const auto image = images_.Find(record);
    if (seen_images_.contains(image->id())) return;
    const auto file = images_.Open(*image);
    if (!file) {
      if (IsMemoryFile(record.path))
        Follow({.pid = record.pid, .prot = PROT_EXEC, .path = "//anon"});
      return;
    }
    seen_images_.insert(image->id());
    const BuildId id = images_.BuildIdOf(*image);
    const std::string identity =
        fmt::format("{} {} {} {} {}", ToHex(id), record.inode, record.inode_generation,
                    FileSize((*file)->get()), record.path);
    if (!seen_files_.insert(identity).second) return;

    // perf looks for a vdso that is listed in its cache alone, and would lose the names.
    if (id.size != 0 && record.path != kVdsoName) writer_.AddBuildId({image->name(), id});
    if (!embeds_) return;
    const auto elf = ElfFile::Open((*file)->get());
    Extents extents = elf ? NeededPartsOf(*elf, true) : Extents{kWhole};
    extents.push_back(
        record.path == kVdsoName ? kWhole : CopyQueue::Extent{record.file_offset, record.size});
    queue_.Add(queue_.Introduce(HeaderOf(record, id)), *file, std::move(extents));
    if (elf && !HasSymbolTable(*elf)) CopyDebugSymbols(record.pid, *image, *elf);
  }

  void CopyDebugSymbols(std::int32_t pid, const Image& image, const ElfFile& elf) {
    auto debug_file = FindDebugFile(images_.opener(), pid, image.name(), elf);
    if (!debug_file || !seen_files_.insert(debug_file->path).second) return;
    const File file = Share(std::move(debug_file->fd));
    const auto debug = ElfFile::Open(file->get());
    if (!debug) return;
    // Without a build id, it is recognised by the checksum of all of it.
    const BuildId id = debug->ReadBuildId();
    queue_.Add(queue_.Introduce({.role = Role::kByPath, .build_id = id, .path = debug_file->path}),
               file, id.size != 0 ? NeededPartsOf(*debug, false) : Extents{kWhole});
  }

  void Follow(const MmapRecord& record) {
    const std::pair key(record.pid,
                        std::string(KindOf(record) == Image::Kind::kJitDump ? record.path : ""));
    if (!embeds_ || growing_.contains(key) || growing_.size() == kMaxGrowingFiles) return;
    growing_[key] = {images_.Find(record)};
  }

  void CopyGrowth(Growing& growing) {
    const Image& image = *growing.image;
    const auto file = images_.Open(image);
    if (!file) return;
    const std::uint64_t size = std::min(FileSize((*file)->get()), JitDump::kMaxFileSize);
    if (size == growing.copied) return;
    if (growing.number == 0 || size < growing.copied) {
      growing.copied = 0;
      growing.number = queue_.Introduce(
          image.kind() == Image::Kind::kJitDump
              ? HeaderOf(image.record(), {})
              : embedded::EmbeddedHeader{.role = Role::kByPath, .path = image.name()});
    }
    queue_.Add(growing.number, *file, {{growing.copied, size - growing.copied}}, size);
    growing.copied = size;
  }

  Result<std::string> ReadKernelText(std::string_view name) {
    AUXREEL_ASSIGN(const UniqueFd file, images_.opener().OpenKernelFile(name));
    return ReadAll(file.get(), kMaxKernelText);
  }

  void ListKernel() {
    const BuildId id = FindBuildIdNote(AsBytes(ReadKernelText("notes").value_or("")));
    if (id.size != 0)
      writer_.AddBuildId({std::string(kKernelName), id, -1, PERF_RECORD_MISC_KERNEL});
  }

  void StartKernel() {
    for (const char* name : {"kallsyms", "modules"}) {
      auto copy = ReadKernelText(name).and_then(
          [](const std::string& text) { return MakeMemoryFile(AsBytes(text)); });
      if (!copy) continue;
      queue_.Add(queue_.Introduce({.role = Role::kKernel, .path = name}), Share(*std::move(copy)),
                 {kWhole});
    }
    core_ = Share(images_.opener().OpenKernelFile("kcore").value_or(UniqueFd()));
    const auto elf = ElfFile::Open(core_->get());
    if (!elf) return;
    core_segments_ = elf->Loads();
    core_number_ = queue_.Introduce({.role = Role::kKernel, .path = "kcore"});
    queue_.Add(core_number_, core_, HeadersOf(*elf));
  }

  // Only what records name: the rest of kcore is all of the machine's memory.
  void CopyKernelCode(std::uint64_t address, std::uint64_t size) {
    if (!embeds_kernel_) return;
    if (!core_) StartKernel();
    const GElf_Phdr* load = core_segments_.Holding(address);
    if (load == nullptr) return;
    const std::uint64_t skipped = address - load->p_vaddr;
    queue_.Add(core_number_, core_,
               {{load->p_offset + skipped, std::min(size, load->p_filesz - skipped)}});
  }

  ImageStore& images_;
  PerfDataWriter& writer_;
  CopyQueue queue_;
  const bool wanted_;
  bool embeds_ = false;
  bool embeds_kernel_ = false;
  std::shared_ptr<const Session> session_ = std::make_shared<Session>();

  std::set<std::uint64_t> seen_images_;
  std::set<std::string> seen_files_;
  std::map<std::pair<std::int32_t, std::string>, Growing> growing_;
  std::chrono::steady_clock::time_point next_look_;

  File core_;
  LoadSegments core_segments_;
  std::uint32_t core_number_ = 0;
};

CodeEmbedder::CodeEmbedder(ImageStore& images, PerfDataWriter& writer, bool with_code)
    : state_(std::make_unique<State>(images, writer, with_code)) {}

CodeEmbedder::~CodeEmbedder() = default;

Result<> CodeEmbedder::OnBatch(const Batch& batch) { return state_->OnBatch(batch); }

Result<> CodeEmbedder::Finish() { return state_->Finish(); }

}  // namespace auxreel

#include "decoder/trace/memory_map.h"

#include <sys/mman.h>

#include <atomic>

#include "decoder/program/elf_file.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

// A version's low bits are unique in the program; those above count a JIT's changes.
constexpr int kJitEpochShift = 40;

std::uint64_t NewVersion() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

std::uint64_t EndOf(std::uint64_t start, std::uint64_t size) {
  return start + std::min(size, UINT64_MAX - start);
}

// /proc and the kernel's records describe one file in different ways, and so as two images.
bool IsSameFile(ImageStore& images, const Image& a, const Image& b) {
  if (&a == &b) return true;
  if (a.kind() != Image::Kind::kFile || a.name() != b.name()) return false;
  const MmapRecord& x = a.record();
  const MmapRecord& y = b.record();
  if (x.inode != 0 && y.inode != 0) {
    return x.inode == y.inode && (x.inode_generation == 0) != (y.inode_generation == 0);
  }
  return SameBuild(images.BuildIdOf(a), images.BuildIdOf(b));
}

// A packer such as UPX leaves no sections, and puts other code in the place of its own.
bool MayBePacked(ImageStore& images, const Image& image) {
  const auto file = images.OpenQuietly(image);
  if (!file) return false;
  const auto elf = ElfFile::Open((*file)->get());
  return !elf || elf->header().e_shnum == 0;
}

}  // namespace

MemoryMap::MemoryMap() : ranges_(std::make_shared<Ranges>()) { NoteCodeChange({}); }

MemoryMap MemoryMap::Fork() const {
  MemoryMap child;
  child.ranges_ = ranges_;
  child.program_ = program_;
  child.program_start_ = program_start_;
  child.jit_dump_ = jit_dump_;
  child.generated_code_ = generated_code_;
  return child;
}

MemoryMap::Ranges& MemoryMap::OwnRanges() {
  if (ranges_.use_count() > 1) ranges_ = std::make_shared<Ranges>(*ranges_);
  return *ranges_;
}

MemoryMap::Placement MemoryMap::Place(ImageStore& images, const MmapRecord& record) {
  const bool executable = (record.prot & PROT_EXEC) != 0;
  const Image::Kind kind = KindOf(record);
  if (kind == Image::Kind::kKernel) return {images.Find(record), 0, true};
  if (kind == Image::Kind::kData) return {images.Find(record), 0, executable};
  if (kind != Image::Kind::kAnonymous) {
    auto image = images.Find(record);
    const bool jit_output = executable && IsMemoryFile(record.path) && !images.Open(*image) &&
                            images.BuildIdOf(*image).size == 0;
    // Old kernels give the vdso's address as its offset.
    const std::uint64_t offset = record.path == kVdsoName ? 0 : record.file_offset;
    if (!jit_output) return {std::move(image), record.start - offset, executable};
  }
  if (!anonymous_)
    anonymous_ = images.Find({.pid = record.pid, .prot = PROT_EXEC, .path = "//anon"});
  return {anonymous_, 0, true};
}

// To get huge pages, a program copies its text to fresh memory and puts that at the same address.
// No record tells of munmap(), so the same is seen when a JIT gets the addresses of a library that
// has been closed. It is a copy if the text is the program's own, or if it is whole huge pages.
AddressRange MemoryMap::CopiedTextIn(ImageStore& images, const AddressRange& range) const {
  constexpr std::uint64_t kHugePageSize = 2 << 20;
  for (const std::uint64_t address : {range.start, range.end - 1, program_start_}) {
    const auto old = range.Holds(address) ? ranges_->Find(address, kEndOfTime) : std::nullopt;
    if (!old || !old->value->executable || old->value->image->kind() != Image::Kind::kFile)
      continue;
    const Image& image = *old->value->image;
    const bool huge_pages = (range.start | range.end) % kHugePageSize == 0 &&
                            old->start <= range.start && range.end <= old->end;
    const bool own = program_ && image.name() == program_->name();
    if ((own || huge_pages) && !MayBePacked(images, image)) {
      return range.Within({old->start, old->end});
    }
  }
  return {};
}

bool MemoryMap::Map(ImageStore& images, const MmapRecord& record, PerfTime time) {
  const Placement placement = Place(images, record);
  const Image& image = *placement.image;
  if (image.kind() == Image::Kind::kJitDump && (!jit_dump_ || &jit_dump_->image() != &image)) {
    if (jit_dump_) NoteCodeChange(time);
    jit_dump_ = std::make_shared<JitDump>(images, placement.image, time);
  }
  const bool is_file = image.kind() == Image::Kind::kFile;
  if (!program_ && is_file && placement.executable && record.path != kVdsoName) {
    program_ = placement.image;
    program_start_ = record.start;
  }

  const AddressRange range{record.start, EndOf(record.start, record.size)};
  const bool is_memory = image.kind() == Image::Kind::kAnonymous ||
                         image.kind() == Image::Kind::kData || (record.flags & MAP_HUGETLB) != 0;
  const AddressRange text = is_memory ? CopiedTextIn(images, range) : AddressRange();
  if (text.empty()) return Assign(images, range, placement, time);
  const bool before = Assign(images, {range.start, text.start}, placement, time);
  return Assign(images, {text.end, range.end}, placement, time) || before;
}

bool MemoryMap::Assign(ImageStore& images, const AddressRange& range, const Placement& placement,
                       PerfTime time) {
  const Image& image = *placement.image;
  // A JIT's area grows page by page, with a record for the whole of it each time. It has no bytes
  // of its own, so dating it back is harmless, and keeps it one piece.
  const PerfTime first_use = placement.bias == 0 && image.kind() != Image::Kind::kFile &&
                                     image.kind() != Image::Kind::kKernel
                                 ? PerfTime{}
                                 : time;
  bool code_changed = false;
  const bool changed = OwnRanges().Assign(
      range.start, range.end, time, first_use, placement, [&](const Placement& old) {
        code_changed |= old.executable && !(placement.executable && old.bias == placement.bias &&
                                            IsSameFile(images, *old.image, image));
      });
  if (code_changed) NoteCodeChange(time);
  return changed;
}

void MemoryMap::Replace(std::uint64_t start, std::uint64_t size, std::shared_ptr<const Image> image,
                        PerfTime time) {
  const bool executable = image != nullptr;
  if (OwnRanges().Assign(start, EndOf(start, size), time, time, {std::move(image), 0, executable},
                         [](const Placement&) {})) {
    NoteCodeChange(time);
  }
}

bool MemoryMap::Poke(const TextPokeRecord& poke, PerfTime time) {
  if (generated_code_.use_count() != 1) {
    generated_code_ =
        std::make_shared<GeneratedCode>(generated_code_ ? *generated_code_ : GeneratedCode());
  }
  const auto mapping = MappingAt(poke.address, kEndOfTime);
  const bool over_file = mapping && mapping->image->kind() == Image::Kind::kFile;
  const bool replaces = generated_code_->Write(poke, time, over_file);
  if (replaces) NoteCodeChange(time);
  return replaces;
}

void MemoryMap::NoteCodeChange(PerfTime time) { versions_.Set(time, NewVersion()); }

void MemoryMap::Forget(PerfTime before) {
  ranges_->Forget(before);
  versions_.Forget(before);
  if (generated_code_) generated_code_->Forget(before);
}

Mapping MemoryMap::ToMapping(const Ranges::Range& range) {
  return {range.start, range.end, range.start - range.value->bias, range.value->executable,
          range.value->image.get()};
}

std::optional<Mapping> MemoryMap::MappingAt(std::uint64_t address, PerfTime time) const {
  const auto range = ranges_->Find(address, time);
  if (!range) return std::nullopt;
  return ToMapping(*range);
}

std::vector<Mapping> MemoryMap::Mappings(PerfTime time) const {
  std::vector<Mapping> mappings;
  for (const auto& range : ranges_->All(time)) mappings.push_back(ToMapping(range));
  return mappings;
}

CodeVersion MemoryMap::VersionAt(PerfTime time) const {
  CodeVersion version{*versions_.At(time), versions_.NextChange(time)};
  if (jit_dump_ && !generated_code_) {
    const JitDump::Epoch epoch = jit_dump_->EpochAt(time);
    version.id += epoch.number << kJitEpochShift;
    version.until = std::min(version.until, epoch.until);
  }
  return version;
}

std::size_t MemoryMap::CountEntries() const {
  return versions_.steps().size() + ranges_->CountEntries();
}

}  // namespace auxreel

#include "decoder/program/elf_file.h"

#include <dwarf.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/byte_cursor.h"
#include "base/file.h"
#include "decoder/program/go_table.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxNoteBytes = 64 << 10;
constexpr std::string_view kGnuOwner = "GNU\0"sv;

// libelf allocates for every section as it opens a file. A count of 0 with a table means that the
// real one is elsewhere and may be billions, which no linked program needs.
bool ClaimsExtendedSectionCount(int fd) {
  const Bytes start = ReadRange(fd, 0, sizeof(Elf64_Ehdr));
  if (start.size() < sizeof(Elf64_Ehdr)) return false;
  const auto claims = [](const auto& header) { return header.e_shnum == 0 && header.e_shoff != 0; };
  return start[EI_CLASS] == std::byte{ELFCLASS32} ? claims(Load<Elf32_Ehdr>(start.data()))
                                                  : claims(Load<Elf64_Ehdr>(start.data()));
}

// A damaged header can give a size that would wrap around.
bool Covers(std::uint64_t start, std::uint64_t size, std::uint64_t place) {
  return place >= start && place - start < size;
}

}  // namespace

const GElf_Phdr* LoadSegments::Holding(std::uint64_t address) const {
  const auto found = std::ranges::find_if(
      headers, [&](const GElf_Phdr& load) { return Covers(load.p_vaddr, load.p_filesz, address); });
  return found == headers.end() ? nullptr : &*found;
}

std::optional<std::uint64_t> LoadSegments::OffsetOf(std::uint64_t address) const {
  const GElf_Phdr* load = Holding(address);
  if (load == nullptr) return std::nullopt;
  return address - load->p_vaddr + load->p_offset;
}

std::optional<std::uint64_t> LoadSegments::AddressOf(std::uint64_t offset) const {
  for (const GElf_Phdr& load : headers) {
    if (Covers(load.p_offset, load.p_filesz, offset)) return offset - load.p_offset + load.p_vaddr;
  }
  return std::nullopt;
}

Result<ElfFile> ElfFile::Open(int fd) {
  [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
  ElfFile file(fd, ClaimsExtendedSectionCount(fd) ? nullptr : elf_begin(fd, ELF_C_READ, nullptr));
  if (gelf_getehdr(file.handle(), &file.header_) == nullptr) {
    return Fail("it is not an ELF program or library");
  }
  return file;
}

std::vector<GElf_Phdr> ElfFile::Segments(std::uint32_t type) const {
  std::vector<GElf_Phdr> segments;
  if (header_.e_phnum == PN_XNUM) return segments;
  GElf_Phdr segment{};
  for (int i = 0; i < header_.e_phnum && gelf_getphdr(handle(), i, &segment) != nullptr; ++i) {
    if (segment.p_type == type) segments.push_back(segment);
  }
  return segments;
}

std::vector<ElfFile::Section> ElfFile::Sections() const {
  std::vector<Section> sections;
  std::uint64_t left = MaxUnpackedSize();
  const std::uint64_t most = std::min(left, kMaxSectionSize);
  for (std::size_t i = 0; i < header_.e_shnum; ++i) {
    Section section{elf_getscn(handle(), i)};
    if (gelf_getshdr(section.handle, &section.header) == nullptr) break;
    // All sections of these kinds are read, and they may overlap.
    const GElf_Shdr& header = section.header;
    const bool adds_up = header.sh_type == SHT_RELA || header.sh_type == SHT_REL ||
                         (header.sh_flags & SHF_EXECINSTR) != 0;
    section.too_large = header.sh_size > (adds_up ? std::min(left, most) : most);
    if (adds_up && !section.too_large) left -= header.sh_size;
    sections.push_back(section);
  }
  // The first entry is no section, whatever it holds.
  if (header_.e_shstrndx == SHN_UNDEF || header_.e_shstrndx >= sections.size()) return sections;
  const ByteSpan names = BytesOf(sections[header_.e_shstrndx]);
  for (Section& section : std::span(sections).subspan(1)) {
    ByteCursor cursor(names);
    cursor.Skip(section.header.sh_name);
    section.name = cursor.TakeCString();
  }
  return sections;
}

std::optional<ElfFile::Section> ElfFile::FindSection(std::string_view name) const {
  for (const Section& section : Sections()) {
    if (section.name == name && section.header.sh_type != SHT_NOBITS) return section;
  }
  return std::nullopt;
}

std::uint64_t ElfFile::MaxUnpackedSize(std::uint64_t at_least) const {
  constexpr std::uint64_t kMaxRatio = 50;  // DWARF shrinks some 3 to 10 times.
  struct stat status{};
  fstat(fd_, &status);
  // Some file systems count no blocks.
  const auto stored = static_cast<std::uint64_t>(
      status.st_blocks > 0 ? std::min(status.st_blocks * S_BLKSIZE, status.st_size)
                           : status.st_size);
  return std::clamp(kMaxRatio * std::min(stored, kMaxUnpackedSize), at_least, kMaxUnpackedSize);
}

Elf_Data* ElfFile::DataOf(const Section& section) {
  if (section.header.sh_type == SHT_NOBITS || section.too_large) return nullptr;
  return elf_getdata(section.handle, nullptr);
}

ByteSpan ElfFile::BytesOf(const Section& section) {
  const Elf_Data* data = DataOf(section);
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const std::byte*>(data->d_buf), data->d_size};
}

BuildId ElfFile::ReadBuildId() const {
  const bool swapped = big_endian() != (std::endian::native == std::endian::big);
  const auto search = [&](std::uint64_t offset, std::uint64_t size) {
    return FindBuildIdNote(ReadRange(fd_, offset, std::min(size, kMaxNoteBytes)), swapped);
  };
  for (const GElf_Phdr& note : Segments(PT_NOTE)) {
    if (const BuildId id = search(note.p_offset, note.p_filesz); id.size != 0) return id;
  }
  // Modules and some debug files have no segment for it.
  for (const Section& section : Sections()) {
    if (section.header.sh_type != SHT_NOTE) continue;
    const BuildId id = search(section.header.sh_offset, section.header.sh_size);
    if (id.size != 0) return id;
  }
  return {};
}

BuildId ReadBuildId(int fd) {
  const auto file = ElfFile::Open(fd);
  return file ? file->ReadBuildId() : BuildId{};
}

BuildId FindBuildIdNote(ByteSpan notes, bool swapped) {
  ByteCursor cursor(notes, swapped);
  while (!cursor.rest().empty()) {
    const auto owner_size = cursor.Read<std::uint32_t>();
    const auto size = cursor.Read<std::uint32_t>();
    const auto type = cursor.Read<std::uint32_t>();
    const std::string_view owner = AsText(cursor.Take(AlignUp(owner_size, 4)));
    const ByteSpan value = cursor.Take(AlignUp(size, 4));
    if (cursor.ok() && type == NT_GNU_BUILD_ID && owner == kGnuOwner && size > 0) {
      return MakeBuildId(value.first(size));
    }
  }
  return {};
}

Extent EhFrameOf(const ElfFile& elf) {
  if (const auto section = elf.FindSection(".eh_frame")) {
    return {section->header.sh_offset, section->header.sh_size};
  }
  // The header of its index begins with a version, three encodings, and the way to it.
  const LoadSegments loads = elf.Loads();
  for (const GElf_Phdr& index : elf.Segments(PT_GNU_EH_FRAME)) {
    const Bytes start = ReadRange(elf.fd(), index.p_offset, 8);
    if (start.size() < 8 || start[1] != std::byte{DW_EH_PE_pcrel | DW_EH_PE_sdata4}) continue;
    const std::uint64_t address =
        index.p_vaddr + 4 + static_cast<std::uint64_t>(Load<std::int32_t>(&start[4]));
    if (const GElf_Phdr* load = loads.Holding(address)) {
      return {*loads.OffsetOf(address), load->p_vaddr + load->p_filesz - address};
    }
  }
  return {};
}

std::vector<Extent> HeadersOf(const ElfFile& elf) {
  const GElf_Ehdr& header = elf.header();
  return {{0, sizeof header},
          {header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize},
          {header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize}};
}

std::vector<Extent> PartsForNames(const ElfFile& elf) {
  std::vector<Extent> extents = HeadersOf(elf);
  for (const GElf_Phdr& note : elf.Segments(PT_NOTE)) {
    extents.push_back({note.p_offset, note.p_filesz});
  }
  for (const auto& [handle, header, name, too_large] : elf.Sections()) {
    constexpr std::array kTypes{SHT_SYMTAB, SHT_DYNSYM, SHT_STRTAB, SHT_NOTE, SHT_RELA, SHT_REL};
    if (std::ranges::count(kTypes, header.sh_type) > 0 || name == ".gnu_debuglink" ||
        name == ".gnu_debugdata") {
      extents.push_back({header.sh_offset, header.sh_size});
    }
  }
  if (const auto go = GoTable::Read(elf)) {
    std::ranges::copy(go->parts(), std::back_inserter(extents));
  }
  return extents;
}

std::vector<Extent> PartsForUnwinding(const ElfFile& elf) {
  std::vector<Extent> extents = HeadersOf(elf);
  extents.push_back(EhFrameOf(elf));
  for (const GElf_Phdr& index : elf.Segments(PT_GNU_EH_FRAME))
    extents.push_back({index.p_offset, 8});
  for (const auto& [handle, header, name, too_large] : elf.Sections()) {
    if (name == ".debug_frame" || name == ".zdebug_frame" ||
        elf_ndxscn(handle) == elf.header().e_shstrndx) {
      extents.push_back({header.sh_offset, header.sh_size});
    }
  }
  if (const auto go = GoTable::Read(elf)) {
    std::ranges::copy(go->parts(), std::back_inserter(extents));
    for (const ElfFile::Section& section : elf.Sections()) {  // They hold its pointers.
      if (section.header.sh_type != SHT_RELA) continue;
      extents.push_back({section.header.sh_offset, section.header.sh_size});
    }
  }
  return extents;
}

std::vector<Extent> PartsForDecoding(const ElfFile& elf) {
  std::vector<Extent> extents = PartsForNames(elf);
  std::ranges::copy(PartsForUnwinding(elf), std::back_inserter(extents));
  for (const GElf_Phdr& load : elf.Segments(PT_LOAD)) {
    if ((load.p_flags & PF_X) != 0) extents.push_back({load.p_offset, load.p_filesz});
  }
  return extents;
}

}  // namespace auxreel

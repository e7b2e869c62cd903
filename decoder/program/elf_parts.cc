#include "decoder/program/elf_parts.h"

#include <algorithm>
#include <array>

namespace auxreel {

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
  for (const auto& [handle, header, name] : elf.Sections()) {
    constexpr std::array kTypes{SHT_SYMTAB, SHT_DYNSYM, SHT_STRTAB, SHT_NOTE, SHT_RELA, SHT_REL};
    if (std::ranges::count(kTypes, header.sh_type) > 0 || name == ".gnu_debuglink") {
      extents.push_back({header.sh_offset, header.sh_size});
    }
  }
  return extents;
}

std::vector<Extent> PartsForUnwinding(const ElfFile& elf) {
  std::vector<Extent> extents = HeadersOf(elf);
  for (const auto& [handle, header, name] : elf.Sections()) {
    if (name.starts_with(".eh_frame") || name == ".debug_frame" ||
        elf_ndxscn(handle) == elf.header().e_shstrndx) {
      extents.push_back({header.sh_offset, header.sh_size});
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

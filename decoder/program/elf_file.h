// Reads ELF headers, sections and build ids, through libelf.
#pragma once

#include <gelf.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "proto/record/sideband.h"

namespace auxreel {

// The PT_LOAD headers of a file: the relation between its offsets and its linked addresses.
struct LoadSegments {
  std::vector<GElf_Phdr> headers;

  [[nodiscard]] const GElf_Phdr* Holding(std::uint64_t address) const;
  [[nodiscard]] std::optional<std::uint64_t> OffsetOf(std::uint64_t address) const;
  [[nodiscard]] std::optional<std::uint64_t> AddressOf(std::uint64_t offset) const;
};

// An untrusted ELF file, read through a descriptor that must outlive it. Not thread-safe.
class ElfFile {
 public:
  // A larger section counts as empty: a sparse file can claim any size.
  static constexpr std::uint64_t kMaxSectionSize = std::uint64_t{1} << 30;
  static constexpr std::uint64_t kMaxUnpackedSize = std::uint64_t{2} << 30;

  struct Section {
    Elf_Scn* handle = nullptr;
    GElf_Shdr header{};
    std::string_view name;
    bool too_large = false;  // DataOf() then gives nothing.

    // Of the procedure linkage table, as any linker names its parts.
    [[nodiscard]] bool HoldsStubs() const { return name.starts_with(".plt") || name == ".iplt"; }
  };

  static Result<ElfFile> Open(int fd);

  [[nodiscard]] Elf* handle() const { return elf_.get(); }
  [[nodiscard]] const GElf_Ehdr& header() const { return header_; }
  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] bool is_64_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS64; }
  [[nodiscard]] bool big_endian() const { return header_.e_ident[EI_DATA] == ELFDATA2MSB; }

  // How much memory its content may take, unpacked and with the tables that are built from it. It
  // grows with the room that the file takes on disk, so neither holes nor compression get round it.
  [[nodiscard]] std::uint64_t MaxUnpackedSize(std::uint64_t at_least = 64 << 20) const;

  [[nodiscard]] std::vector<GElf_Phdr> Segments(std::uint32_t type) const;
  [[nodiscard]] LoadSegments Loads() const { return {Segments(PT_LOAD)}; }

  // By index.
  [[nodiscard]] std::vector<Section> Sections() const;

  // The first of that name that has content.
  [[nodiscard]] std::optional<Section> FindSection(std::string_view name) const;

  // In native byte order. Null if there is none.
  [[nodiscard]] static Elf_Data* DataOf(const Section& section);
  [[nodiscard]] static ByteSpan BytesOf(const Section& section);

  [[nodiscard]] BuildId ReadBuildId() const;

 private:
  ElfFile(int fd, Elf* elf) : fd_(fd), elf_(elf, &elf_end) {}

  int fd_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_;
  GElf_Ehdr header_{};
};

// Of size 0 if the file has none, or is no ELF file.
BuildId ReadBuildId(int fd);
BuildId FindBuildIdNote(ByteSpan notes, bool swapped = false);

// The parts of an ELF file that a recording carries. Data and DWARF are never among them.

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  [[nodiscard]] bool Holds(std::uint64_t place) const { return place - offset < size; }
};
inline constexpr Extent kWholeFile{0, UINT64_MAX};

// Where .eh_frame is. Without section headers its end is unknown, and this runs on for longer.
Extent EhFrameOf(const ElfFile& elf);

std::vector<Extent> HeadersOf(const ElfFile& elf);

// Each of these has the headers too.
std::vector<Extent> PartsForNames(const ElfFile& elf);
std::vector<Extent> PartsForUnwinding(const ElfFile& elf);
std::vector<Extent> PartsForDecoding(const ElfFile& elf);  // With those for the other two.

}  // namespace auxreel

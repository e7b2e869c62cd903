#include "decoder/program/nested_programs.h"

#include <algorithm>

#include "base/file.h"

namespace auxreel {
namespace {

// mmap() takes only whole pages of a file.
constexpr std::uint64_t kMappedPageSize = 4096;

// By its headers. Zero if no ELF file starts there.
std::uint64_t SizeOfElfAt(int fd, std::uint64_t start) {
  const Bytes bytes = ReadRange(fd, start, sizeof(Elf64_Ehdr));
  if (bytes.size() < sizeof(Elf64_Ehdr) || !AsText(bytes).starts_with(ELFMAG "\2")) return 0;
  const auto header = Load<Elf64_Ehdr>(bytes.data());
  std::uint64_t size = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  const Bytes segments = ReadRange(fd, start + header.e_phoff,
                                   std::min(header.e_phnum * sizeof(Elf64_Phdr), kMappedPageSize));
  for (std::size_t at = 0; at + sizeof(Elf64_Phdr) <= segments.size(); at += sizeof(Elf64_Phdr)) {
    const auto segment = Load<Elf64_Phdr>(&segments[at]);
    size = std::max(size, segment.p_offset + segment.p_filesz);
  }
  return size <= NestedPrograms::kMaxSize ? size : 0;
}

}  // namespace

NestedPrograms::NestedPrograms(int fd) : next_page_(kMappedPageSize) {
  const auto elf = ElfFile::Open(fd);
  if (!elf) return;
  for (const GElf_Phdr& load : elf->Segments(PT_LOAD)) {
    const std::uint64_t slack = load.p_offset % kMappedPageSize;
    if ((load.p_flags & PF_X) != 0)
      own_code_.push_back({load.p_offset - slack, load.p_filesz + slack});
  }
}

bool NestedPrograms::IsOwnCode(std::uint64_t offset) const {
  return std::ranges::any_of(own_code_, [&](const Extent& code) { return code.Holds(offset); });
}

std::optional<Extent> NestedPrograms::Find(int fd, std::uint64_t offset) {
  const std::uint64_t last =
      next_page_ <= offset ? std::min({offset, FileSize(fd), kMaxOffset}) : 0;
  while (next_page_ <= last) {
    const std::uint64_t size = SizeOfElfAt(fd, next_page_);
    if (size != 0) found_.push_back({next_page_, size});
    next_page_ += std::max(kMappedPageSize, AlignUp(size, kMappedPageSize));
  }
  const auto after = std::ranges::upper_bound(found_, offset, {}, &Extent::offset);
  if (after == found_.begin() || !std::prev(after)->Holds(offset)) return std::nullopt;
  return *std::prev(after);
}

Result<UniqueFd> NestedPrograms::Extract(int fd, const Extent& program) {
  constexpr std::uint64_t kStep = 1 << 20;
  AUXREEL_ASSIGN(UniqueFd copy, MakeMemoryFile());
  for (std::uint64_t done = 0; done < program.size; done += kStep) {
    const Bytes bytes = ReadRange(fd, program.offset + done, std::min(kStep, program.size - done));
    AUXREEL_TRY(WriteAll(copy.get(), bytes));
  }
  return copy;
}

}  // namespace auxreel

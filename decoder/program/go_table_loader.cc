// Finds Go's table in a file, with the two things outside it that it refers to: the runtime's
// description of the module, and the inlined calls.

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/file.h"
#include "decoder/program/go_table.h"

namespace auxreel {
namespace {

// By GoTable::Version.
constexpr std::array<std::uint32_t, 4> kGoMagics{0xfffffffb, 0xfffffffa, 0xfffffff0, 0xfffffff1};
constexpr std::size_t kGoPreambleSize = 8;  // The magic, two zeros, and two sizes.

// Words of the runtime's `moduledata`. It starts with pointers to the table and to the names in it.
constexpr std::size_t kModuleText = 22;
constexpr std::size_t kModuleFunctionData118 = 38;
constexpr std::size_t kModuleFunctionData120 = 40;
constexpr std::size_t kModuleWords = 48;

// By a section that only Go has, or by the note with its build id.
bool IsGoProgram(const ElfFile& elf) {
  return std::ranges::any_of(elf.Sections(), [&](const ElfFile::Section& section) {
    constexpr std::uint64_t kOwnerOffset = 12;
    return section.name == ".noptrdata" ||
           (section.header.sh_type == SHT_NOTE &&
            AsText(ReadRange(elf.fd(), section.header.sh_offset + kOwnerOffset, 3)) ==
                std::string_view("Go\0", 3));
  });
}

}  // namespace

class GoTable::Loader {
 public:
  explicit Loader(const ElfFile& elf)
      : elf_(elf), sections_(elf.Sections()), segments_(elf.Loads()) {}

  std::optional<GoTable> Load() && {
    ReadPointers();
    if (!FindTable()) return std::nullopt;
    if (go_.version_ >= Version::k118) {
      ReadModule();
    } else if (go_.version_ == Version::k116 || HasBuildInfo()) {
      go_.function_data_ = 0;  // That section came with Go 1.13, as did this form of the trees.
    }
    ReadInlineTrees();
    return std::move(go_);
  }

 private:
  using Section = ElfFile::Section;
  using Pointer = std::pair<std::uint64_t, std::uint64_t>;  // Where it is, and where to.

  [[nodiscard]] const Section* Named(std::string_view name) const {
    const auto found = std::ranges::find(sections_, name, &Section::name);
    return found == sections_.end() ? nullptr : &*found;
  }

  static bool IsData(const Section& section) {
    return section.header.sh_type == SHT_PROGBITS &&
           (section.header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC;
  }

  bool HasBuildInfo() {
    constexpr std::string_view kStart = "\xff Go buildinf:";
    const auto found = std::ranges::find_if(sections_, [&](const Section& section) {
      return IsData(section) &&
             AsText(ReadUnrelocated(section.header.sh_addr, kStart.size())) == kStart;
    });
    if (found != sections_.end()) Keep(found->header.sh_addr, kStart.size());
    return found != sections_.end();
  }

  // Sections go by their content, since llvm-strip garbles the names that Go's linker gave them.
  // Where a C linker makes position-independent code, the table has no section of its own.
  bool FindTable() {
    for (const Section& section : sections_) {
      const GElf_Shdr& header = section.header;
      if (IsData(section) && header.sh_size > 0 &&
          VersionOf(ReadUnrelocated(header.sh_addr, kGoPreambleSize))) {
        return TakeTable(header.sh_addr, ReadLinked(header.sh_addr, header.sh_size));
      }
    }
    const Section* shared = Named(".data.rel.ro");
    if (shared == nullptr) return false;
    constexpr int kMaxAttempts = 8;
    const Bytes bytes = ReadLinked(shared->header.sh_addr, shared->header.sh_size);
    int attempts = 0;
    for (std::size_t at = 0; at < bytes.size() && attempts < kMaxAttempts; at += 4) {
      const ByteSpan rest = ByteSpan(bytes).subspan(at);
      if (!VersionOf(rest)) continue;
      ++attempts;
      if (TakeTable(shared->header.sh_addr + at, Bytes(rest.begin(), rest.end()))) return true;
    }
    return false;
  }

  static std::optional<Version> VersionOf(ByteSpan table) {
    if (table.size() < kGoPreambleSize) return std::nullopt;
    const auto* magic = std::ranges::find(kGoMagics, auxreel::Load<std::uint32_t>(table.data()));
    if (magic == kGoMagics.end() || auxreel::Load<std::uint16_t>(&table[4]) != 0 ||
        (table[7] != std::byte{4} && table[7] != std::byte{8})) {
      return std::nullopt;
    }
    return static_cast<Version>(magic - kGoMagics.begin());
  }

  bool TakeTable(std::uint64_t address, Bytes table) {
    const auto version = VersionOf(table);
    if (!version) return false;
    go_ = {};
    go_.version_ = *version;
    go_.instruction_unit_ = static_cast<std::uint64_t>(table[6]);
    go_.word_size_ = static_cast<std::size_t>(table[7]);
    go_.table_ = std::move(table);
    table_address_ = address;
    ReadHeader();
    const std::size_t size = go_.table_.size();
    if (go_.count_ == 0 || go_.index_ > size ||
        go_.count_ > (size - go_.index_) / (2 * go_.address_size())) {
      return false;
    }
    Keep(address, size);
    return true;
  }

  void ReadHeader() {
    std::uint64_t at = kGoPreambleSize;
    const auto next = [&] {
      return go_.Number(std::exchange(at, at + go_.word_size_), go_.word_size_);
    };
    go_.count_ = next();
    if (go_.version_ == Version::k102) {
      go_.index_ = at;
      go_.files_ = go_.Number(at + (2 * go_.count_ + 1) * go_.word_size_, 4);
      return;
    }
    next();  // The number of files.
    if (go_.version_ >= Version::k118) go_.text_ = next();
    for (std::uint64_t* place : {&go_.names_, &go_.units_, &go_.files_, &go_.columns_}) {
      *place = next();
    }
    go_.index_ = go_.records_ = next();
  }

  void ReadModule() {
    const std::size_t word = go_.word_size_;
    std::uint64_t left = FileSize(elf_.fd());  // Sections may overlap.
    for (const Section& section : sections_) {
      if (!IsData(section) || (section.header.sh_flags & SHF_WRITE) == 0 ||
          section.name.starts_with(".data.rel.ro") || section.header.sh_size > left) {
        continue;
      }
      left -= section.header.sh_size;
      const Bytes data = ReadLinked(section.header.sh_addr, section.header.sh_size);
      for (std::size_t at = 0; at + kModuleWords * word <= data.size(); at += word) {
        std::array<std::uint64_t, kModuleWords> words{};
        std::memcpy(words.data(), &data[at], word);
        if (words[0] != table_address_) continue;
        for (std::size_t i = 1; i < kModuleWords; ++i) {
          std::memcpy(&words[i], &data[at + i * word], word);
        }
        if (words[1] != table_address_ + go_.names_) continue;
        Keep(section.header.sh_addr + at, kModuleWords * word);
        return TakeModule(words);
      }
    }
  }

  // From Go 1.26 only the module has the start of the code, and the functions' data is a part of
  // the table, by which its word is known whatever comes before it.
  void TakeModule(std::span<const std::uint64_t> words) {
    const bool data_in_table = std::exchange(go_.text_, words[kModuleText]) == 0;
    const auto rest = words.subspan(go_.version_ >= Version::k120 ? kModuleFunctionData120
                                                                  : kModuleFunctionData118);
    const auto inside = std::ranges::find_if(
        rest, [&](std::uint64_t address) { return address - table_address_ < go_.table_.size(); });
    go_.function_data_ = data_in_table && inside != rest.end() ? *inside : rest.front();
  }

  // From the first tree to the end of the last, which only its function's column tells.
  void ReadInlineTrees() {
    std::uint64_t first = UINT64_MAX;
    std::uint64_t last = 0;
    std::size_t last_owner = 0;
    for (std::size_t index = 0; index < go_.size(); ++index) {
      const auto tree = go_.InlineTreeOf(go_[index]);
      if (!tree) continue;
      first = std::min(first, *tree);
      if (*tree >= last) std::tie(last, last_owner) = std::pair(*tree, index);
    }
    if (first > last) return;
    std::int64_t calls = 0;
    for (const Step& step : go_.Steps(go_[last_owner], Column::kInlinedCall)) {
      calls = std::max(calls, std::int64_t{step.value} + 1);
    }
    const std::uint64_t end = last + static_cast<std::uint64_t>(calls) * go_.inlined_call_size();
    go_.inline_trees_address_ = first;
    go_.inline_trees_ = ReadUnrelocated(first, end - first);
    Keep(first, go_.inline_trees_.size());
  }

  void Keep(std::uint64_t address, std::uint64_t size) {
    if (const auto offset = segments_.OffsetOf(address)) go_.parts_.push_back({*offset, size});
  }

  Bytes ReadUnrelocated(std::uint64_t address, std::uint64_t size) {
    const auto offset = segments_.OffsetOf(address);
    if (!offset || size > std::min(ElfFile::kMaxSectionSize, FileSize(elf_.fd()))) return {};
    return ReadRange(elf_.fd(), *offset, size);
  }

  // In a position-independent file, a linker may leave pointers to the relocations alone.
  Bytes ReadLinked(std::uint64_t address, std::uint64_t size) {
    Bytes bytes = ReadUnrelocated(address, size);
    if (bytes.size() < sizeof(std::uint64_t)) return bytes;
    for (auto pointer = std::ranges::lower_bound(pointers_, Pointer(address, 0));
         pointer != pointers_.end() &&
         pointer->first - address <= bytes.size() - sizeof(std::uint64_t);
         ++pointer) {
      Store(&bytes[pointer->first - address], pointer->second);
    }
    return bytes;
  }

  void ReadPointers() {
    const auto section = std::ranges::find_if(
        sections_, [](const Section& any) { return any.header.sh_type == SHT_RELA; });
    if (elf_.header().e_machine != EM_X86_64 || section == sections_.end()) return;
    Elf_Data* data = ElfFile::DataOf(*section);
    GElf_Rela relocation{};
    for (int i = 0; gelf_getrela(data, i, &relocation) != nullptr; ++i) {
      if (GELF_R_TYPE(relocation.r_info) != R_X86_64_RELATIVE) continue;
      pointers_.emplace_back(relocation.r_offset, relocation.r_addend);
    }
    std::ranges::sort(pointers_);
  }

  const ElfFile& elf_;
  const std::vector<Section> sections_;
  const LoadSegments segments_;
  std::vector<Pointer> pointers_;
  GoTable go_;
  std::uint64_t table_address_ = 0;
};

std::optional<GoTable> GoTable::Read(const ElfFile& elf) {
  return IsGoProgram(elf) ? Loader(elf).Load() : std::nullopt;
}

void AddGoFunctions(const ElfFile& elf, SymbolTable& symbols) {
  if (!IsGoProgram(elf) || symbols.FindByName("runtime.main") != nullptr) return;
  if (const auto table = GoTable::Read(elf)) table->AddFunctionsTo(symbols);
}

}  // namespace auxreel

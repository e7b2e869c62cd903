#include "decoder/program/elf_symbols.h"

#include <algorithm>
#include <unordered_map>

#include "base/byte_cursor.h"
#include "decoder/program/debug_file.h"
#include "decoder/program/go_table.h"
#include "decoder/program/packed_sections.h"

namespace auxreel {
namespace {

using Section = ElfFile::Section;
using ElfSections = std::vector<Section>;
using SlotNames = std::unordered_map<std::uint64_t, std::string_view>;

const Section* FirstOfType(const ElfSections& sections, std::uint32_t type) {
  const auto found =
      std::ranges::find(sections, type, [](const Section& s) { return s.header.sh_type; });
  return found == sections.end() ? nullptr : &*found;
}

std::string_view StringsOf(const ElfSections& sections, const Section& symbols) {
  const std::uint32_t link = symbols.header.sh_link;
  return link < sections.size() ? AsText(ElfFile::BytesOf(sections[link])) : std::string_view();
}

std::optional<SymbolTable::Type> TypeOf(const GElf_Sym& symbol, const Section& section) {
  const bool code = (section.header.sh_flags & SHF_EXECINSTR) != 0;
  switch (GELF_ST_TYPE(symbol.st_info)) {
    case STT_FUNC:
      return SymbolTable::Type::kFunction;
    case STT_GNU_IFUNC:
      return SymbolTable::Type::kIndirectFunction;
    case STT_OBJECT:
      return SymbolTable::Type::kData;
    case STT_NOTYPE:  // A label in assembly.
      if (code && GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT) {
        return SymbolTable::Type::kFunction;
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

GElf_Sym TakeSymbol(ByteCursor& in, bool is_64_bit) {
  GElf_Sym symbol{.st_name = in.Read<std::uint32_t>()};
  if (!is_64_bit) {
    symbol.st_value = in.Read<std::uint32_t>();
    symbol.st_size = in.Read<std::uint32_t>();
  }
  symbol.st_info = in.Read<std::uint8_t>();
  symbol.st_other = in.Read<std::uint8_t>();
  symbol.st_shndx = in.Read<std::uint16_t>();
  if (is_64_bit) {
    symbol.st_value = in.Read<std::uint64_t>();
    symbol.st_size = in.Read<std::uint64_t>();
  }
  return symbol;
}

// Returns whether the file has a table of this type.
bool AddSymbols(const ElfFile& elf, std::uint32_t type, SymbolTable& table) {
  const ElfSections sections = elf.Sections();
  const Section* symbols = FirstOfType(sections, type);
  if (symbols == nullptr) return false;
  if (symbols->header.sh_link >= sections.size()) return true;
  // Either may be compressed.
  dwarf::Allowance allowance(std::min(elf.MaxUnpackedSize(), ElfFile::kMaxSectionSize));
  const Bytes names = ReadSection(elf, sections[symbols->header.sh_link], allowance);
  const Bytes entries = ReadSection(elf, *symbols, allowance);
  const std::string_view strings = AsText(names);
  const std::uint32_t text = table.AddText(strings);

  for (ByteCursor in(entries, elf.big_endian()); !in.rest().empty();) {
    GElf_Sym symbol = TakeSymbol(in, elf.is_64_bit());
    if (!in.ok() || symbol.st_name == 0 || symbol.st_name >= strings.size()) continue;
    if (symbol.st_shndx >= sections.size()) continue;
    const Section& section = sections[symbol.st_shndx];
    const auto kind = TypeOf(symbol, section);
    if (!kind || (section.header.sh_flags & SHF_ALLOC) == 0) continue;
    // Arm marks where code and data alternate with "$x" and the like, and Thumb code with bit 0.
    if (strings[symbol.st_name] == '$' && symbol.st_size == 0) continue;
    if (elf.header().e_machine == EM_ARM && kind != SymbolTable::Type::kData) symbol.st_value &= ~1;

    SymbolTable::Entry entry{symbol.st_value, symbol.st_size, SymbolTable::Binding::kGlobal, *kind,
                             text + symbol.st_name};
    if (GELF_ST_BIND(symbol.st_info) == STB_WEAK) entry.binding = SymbolTable::Binding::kWeak;
    if (GELF_ST_BIND(symbol.st_info) == STB_LOCAL) entry.binding = SymbolTable::Binding::kLocal;
    table.Add(entry, section.header.sh_addr + section.header.sh_size);
  }
  return true;
}

bool AddSymbolsOfFile(const UniqueFd& file, SymbolTable& table) {
  const auto elf = ElfFile::Open(file.get());
  return elf && AddSymbols(*elf, SHT_SYMTAB, table) && !table.entries().empty();
}

void AddBestSymbols(const ElfFile& elf, FileOpener& opener, std::int32_t pid,
                    const std::string& path, SymbolTable& table) {
  if (AddSymbols(elf, SHT_SYMTAB, table) && !table.entries().empty()) return;
  const auto debug_file = FindDebugFile(opener, pid, path, elf);
  if (debug_file && AddSymbolsOfFile(debug_file->fd, table)) return;
  // .gnu_debugdata has only those that .dynsym lacks.
  AddSymbols(elf, SHT_DYNSYM, table);
  if (const auto mini = UnpackMiniDebugInfo(elf)) AddSymbolsOfFile(*mini, table);
}

// The function that the dynamic linker puts in each slot of the GOT, by the slot's address.
SlotNames NameGotSlots(const ElfSections& sections, const SymbolTable& defined) {
  static_assert(R_X86_64_JUMP_SLOT == R_386_JMP_SLOT && R_X86_64_GLOB_DAT == R_386_GLOB_DAT);
  const Section* symbols = FirstOfType(sections, SHT_DYNSYM);
  Elf_Data* symbol_data = symbols != nullptr ? ElfFile::DataOf(*symbols) : nullptr;
  const ByteSpan strings = symbols != nullptr ? AsBytes(StringsOf(sections, *symbols)) : ByteSpan();

  SlotNames names;
  const auto add = [&](std::uint64_t slot, std::uint64_t info, std::int64_t addend) {
    const auto type = GELF_R_TYPE(info);
    GElf_Sym symbol{};
    if (type == R_X86_64_IRELATIVE) {
      const auto* resolver = defined.Find(static_cast<std::uint64_t>(addend));
      if (resolver != nullptr) names[slot] = defined.NameOf(*resolver);
    } else if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) &&
               gelf_getsym(symbol_data, static_cast<int>(GELF_R_SYM(info)), &symbol) != nullptr) {
      ByteCursor cursor(strings);
      cursor.Skip(symbol.st_name);
      names[slot] = cursor.TakeCString().substr(0, SymbolTable::kMaxNameLength);
    }
  };
  for (const Section& section : sections) {
    if ((section.header.sh_flags & SHF_ALLOC) == 0) continue;
    if (section.header.sh_type != SHT_RELA && section.header.sh_type != SHT_REL) continue;
    Elf_Data* data = ElfFile::DataOf(section);
    GElf_Rela full{};
    GElf_Rel plain{};
    for (int i = 0; gelf_getrela(data, i, &full) != nullptr; ++i) {
      add(full.r_offset, full.r_info, full.r_addend);
    }
    for (int i = 0; gelf_getrel(data, i, &plain) != nullptr; ++i)
      add(plain.r_offset, plain.r_info, 0);
  }
  return names;
}

// The GOT slot that an x86 stub jumps through. Linkers differ in what comes before the jump.
std::optional<std::uint64_t> SlotOfStub(ByteSpan stub, std::uint64_t address, bool is_64_bit,
                                        std::uint64_t got) {
  constexpr std::size_t kJumpSize = 6;
  std::size_t at = 0;
  const auto skip = [&](std::string_view opcode, std::size_t length) {
    if (at <= stub.size() && AsText(stub.subspan(at)).starts_with(opcode)) at += length;
  };
  skip("\xf3\x0f\x1e", 4);  // endbr
  skip("\x41\xbb", 6);      // mov $index, %r11d
  skip("\xf2", 1);          // bnd
  if (at + kJumpSize > stub.size()) return std::nullopt;

  // With retpolines, lld's stub loads the slot into %r11 and jumps to a thunk.
  if (is_64_bit && at + 1 + kJumpSize <= stub.size() &&
      AsText(stub.subspan(at)).starts_with("\x4c\x8b\x1d")) {
    return address + at + 1 + kJumpSize +
           static_cast<std::uint64_t>(Load<std::int32_t>(&stub[at + 3]));
  }
  const std::string_view opcode = AsText(stub.subspan(at, 2));
  const auto operand = static_cast<std::uint64_t>(Load<std::int32_t>(&stub[at + 2]));
  if (opcode == "\xff\x25") {
    return is_64_bit ? address + at + kJumpSize + operand : operand & UINT32_MAX;
  }
  if (opcode == "\xff\xa3") return (got + operand) & UINT32_MAX;
  return std::nullopt;
}

// With -z retpolineplt, lld's table opens with a thunk that all its stubs go through. It ends in
// "mov %r11, (%rsp); ret", in the second 16 bytes, or with lazy binding in the third. Else zero.
std::size_t RetpolineHeaderSize(ByteSpan plt) {
  for (const std::size_t at : {16U, 32U}) {
    if (at + 16 <= plt.size() && AsText(plt.subspan(at)).starts_with("\x4c\x89\x1c\x24\xc3")) {
      return at + 16;
    }
  }
  return 0;
}

// Every byte of the section gets an entry. It has no name where it leads to no known function: at
// the head of the table, on the way there for a first call, and in a stripped static program.
void AddStubs(const Section& section, const SlotNames& names, bool is_64_bit, std::uint64_t got,
              SymbolTable& stubs) {
  const ByteSpan code = ElfFile::BytesOf(section);
  const std::uint64_t start = section.header.sh_addr;
  // A short stub is a jump and padding, so another follows after 8 bytes, or nothing does.
  const auto is_short_at = [&](std::size_t at) {
    return at + 8 <= code.size() && SlotOfStub(code.subspan(at, 8), 0, is_64_bit, got);
  };
  std::size_t size = is_short_at(0) && (code.size() == 8 || is_short_at(8)) ? 8 : 16;
  const std::size_t header = RetpolineHeaderSize(code);
  if (header != 0) {
    stubs.Add({start, header}, "retpoline@plt");
    size = header - 16;  // Lazy binding adds 16 bytes to each stub too.
  }
  std::size_t covered = header;
  for (std::size_t at = header; at + size <= code.size(); at += size) {
    const auto slot = SlotOfStub(code.subspan(at, size), start + at, is_64_bit, got);
    const auto name = slot ? names.find(*slot) : names.end();
    if (name == names.end() || stubs.bytes() > ElfFile::kMaxSectionSize / 16) continue;
    if (covered < at) stubs.Add({start + covered, at - covered}, "");
    stubs.Add({start + at, size},
              fmt::format("{}@plt", name->second.substr(0, name->second.find('@'))));
    covered = at + size;
  }
  if (covered < code.size()) stubs.Add({start + covered, code.size() - covered}, "");
}

void ReadImports(const ElfFile& elf, ElfSymbols& symbols) {
  const bool is_64_bit = elf.header().e_machine == EM_X86_64;
  if (!is_64_bit && elf.header().e_machine != EM_386) return;
  const ElfSections sections = elf.Sections();
  const auto names = NameGotSlots(sections, symbols.table);
  for (const auto& [slot, name] : names) {
    if (symbols.got_slots.bytes() > ElfFile::kMaxSectionSize / 16) break;
    symbols.got_slots.Add({slot, 1}, name);
  }
  std::uint64_t got = 0;
  for (const Section& section : sections) {
    if (section.name == ".got.plt" || (got == 0 && section.name == ".got")) {
      got = section.header.sh_addr;
    }
  }

  for (const Section& section : sections) {
    if (section.HoldsStubs()) AddStubs(section, names, is_64_bit, got, symbols.stubs);
  }
}

}  // namespace

Result<ElfSymbols> ReadElfSymbols(int fd, FileOpener& opener, std::int32_t pid,
                                  const std::string& path) {
  AUXREEL_ASSIGN(const ElfFile elf, ElfFile::Open(fd));
  ElfSymbols symbols{.segments = elf.Loads()};
  AddBestSymbols(elf, opener, pid, path, symbols.table);
  AddGoFunctions(elf, symbols.table);
  symbols.table.Finish();
  ReadImports(elf, symbols);
  symbols.got_slots.Finish();
  symbols.stubs.Finish();
  return symbols;
}

}  // namespace auxreel

#include "decoder/symbols/function_exits.h"

#include <optional>
#include <set>

#include <Zydis/Zydis.h>

#include "base/regular_file.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxFunctionSize = 16 << 20;
constexpr std::size_t kScanStep = 1 << 20;
constexpr std::size_t kCallLength = 5;
constexpr char kCallOpcode = '\xe8';

struct Instruction {
  ZydisMnemonic mnemonic;
  ZydisInstructionCategory category;
  std::uint64_t start;  // These count from the start of the function.
  std::uint64_t end;
  std::optional<std::uint64_t> target;
};

// Empty unless all of it is instructions.
std::vector<Instruction> Disassemble(int file, std::uint64_t offset, std::uint64_t size) {
  const Bytes code = ReadRange(file, offset, std::min(size, kMaxFunctionSize));
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::vector<Instruction> instructions;
  for (std::uint64_t at = 0; at < code.size(); at = instructions.back().end) {
    ZydisDecodedInstruction decoded;
    if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, nullptr, &code[at], code.size() - at,
                                                  &decoded))) {
      return {};
    }
    Instruction next{decoded.mnemonic, decoded.meta.category, at, at + decoded.length};
    if (decoded.raw.imm[0].is_relative != 0) next.target = next.end + decoded.raw.imm[0].value.u;
    instructions.push_back(next);
  }
  return instructions;
}

// The functions that hold bytes which read as a call of `address`.
void FindLikelyCallers(int file, const GElf_Phdr& segment, const SymbolTable& table,
                       std::uint64_t address, std::set<const SymbolTable::Entry*>& callers) {
  for (std::uint64_t done = 0; done < segment.p_filesz; done += kScanStep) {
    const Bytes bytes = ReadRange(file, segment.p_offset + done, kScanStep + kCallLength);
    if (bytes.size() < kCallLength) return;
    const std::string_view starts = AsText(bytes).substr(0, bytes.size() - kCallLength + 1);
    for (std::size_t at = starts.find(kCallOpcode); at != std::string_view::npos;
         at = starts.find(kCallOpcode, at + 1)) {
      const std::uint64_t call = segment.p_vaddr + done + at;
      const std::int64_t displacement = Load<std::int32_t>(&bytes[at + 1]);
      if (call + kCallLength + static_cast<std::uint64_t>(displacement) != address) continue;
      if (const SymbolTable::Entry* caller = table.Find(call)) callers.insert(caller);
    }
  }
}

}  // namespace

FunctionExits FindExits(int file, const ElfFunction& function) {
  const auto instructions = Disassemble(file, function.file_offset, function.size);
  FunctionExits exits{.may_jump_out = instructions.empty()};
  for (const Instruction& instruction : instructions) {
    if (instruction.mnemonic == ZYDIS_MNEMONIC_RET) {
      exits.returns.push_back(function.file_offset + instruction.start);
    } else if (instruction.category == ZYDIS_CATEGORY_UNCOND_BR ||
               instruction.category == ZYDIS_CATEGORY_COND_BR) {
      exits.may_jump_out |= !instruction.target || *instruction.target >= function.size;
    }
  }
  return exits;
}

std::vector<std::uint64_t> FindReturnSites(int file, const ElfSymbols& symbols,
                                           const ElfFunction& function) {
  std::set<const SymbolTable::Entry*> callers;
  for (const GElf_Phdr& segment : symbols.segments.headers) {
    if ((segment.p_flags & PF_X) == 0) continue;
    FindLikelyCallers(file, segment, symbols.table, function.address, callers);
  }
  std::vector<std::uint64_t> sites;
  for (const SymbolTable::Entry* caller : callers) {
    const auto offset = symbols.segments.OffsetOf(caller->start);
    if (!offset) continue;
    for (const Instruction& instruction : Disassemble(file, *offset, caller->size)) {
      if (instruction.mnemonic == ZYDIS_MNEMONIC_CALL && instruction.end < caller->size &&
          instruction.target == function.address - caller->start) {
        sites.push_back(*offset + instruction.end);
      }
    }
  }
  return sites;
}

}  // namespace auxreel

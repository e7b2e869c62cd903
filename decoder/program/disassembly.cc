#include "decoder/program/disassembly.h"

#include <array>

#include <Zydis/Zydis.h>

namespace auxreel {

std::optional<Disassembly> DisassembleOne(ByteSpan code, ExecMode mode, std::uint64_t address) {
  static const ZydisFormatter kFormatter = [] {
    ZydisFormatter formatter;
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                              ZYDIS_PADDING_DISABLED);
    return formatter;
  }();
  ZydisDecoder decoder;
  if (mode == ExecMode::k64) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  } else if (mode == ExecMode::k32) {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
  } else {
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);
  }
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &instruction,
                                         operands.data()))) {
    return std::nullopt;
  }
  std::array<char, 256> text{};
  ZydisFormatterFormatInstruction(&kFormatter, &instruction, operands.data(),
                                  instruction.operand_count_visible, text.data(), text.size(),
                                  address, nullptr);
  return Disassembly{instruction.length, text.data()};
}

}  // namespace auxreel

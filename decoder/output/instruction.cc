#include "decoder/output/instruction.h"

#include <array>

#include <Zydis/Zydis.h>

#include "decoder/pipeline/sample_kind.h"
#include "decoder/program/image_store.h"

namespace auxreel {
namespace {

struct Mode {
  ZydisMachineMode machine;
  ZydisStackWidth stack;
};
constexpr std::array<Mode, 3> kModes{{{ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64},
                                      {ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32},
                                      {ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16}}};

bool InElf32(const Sample& sample, const TaskTable& tasks) {
  if (sample.ip > UINT32_MAX) return false;
  const auto mapping = tasks.MappingAt(sample.pid, sample.ip, OrLatest(sample.time));
  if (!mapping) return false;
  const auto page = tasks.images().ReadPage(*mapping->image, 0);
  return AsText(page->bytes).starts_with("\177ELF\1");
}

std::string Format(const ZydisDecodedInstruction& instruction, const ZydisDecodedOperand* operands,
                   std::uint64_t address) {
  static const ZydisFormatter kFormatter = [] {
    ZydisFormatter formatter;
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                              ZYDIS_PADDING_DISABLED);
    return formatter;
  }();
  std::array<char, 256> text{};
  ZydisFormatterFormatInstruction(&kFormatter, &instruction, operands,
                                  instruction.operand_count_visible, text.data(), text.size(),
                                  address, nullptr);
  return text.data();
}

}  // namespace

std::optional<SampledInstruction> InstructionOf(const SampleEvent& event, const TaskTable& tasks,
                                                bool disassemble) {
  const Sample& sample = event.sample;
  if (sample.ip == 0 || IsGuestMode(sample.misc) || (event.flags & branch_flag::kAsync) != 0) {
    return std::nullopt;
  }
  const ByteSpan code = tasks.CodeAt(sample.pid, sample.ip, OrLatest(sample.time));
  if (code.empty()) return std::nullopt;

  // A sample does not tell the CPU's mode. The file does, and the decoder's length confirms it.
  for (const Mode& mode : std::span(kModes).subspan(InElf32(sample, tasks) ? 1 : 0)) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, mode.machine, mode.stack);
    ZydisDecodedInstruction instruction;
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &instruction,
                                           operands.data())) ||
        (event.instruction_length != 0 && event.instruction_length != instruction.length)) {
      continue;
    }
    return SampledInstruction{code.first(instruction.length),
                              disassemble ? Format(instruction, operands.data(), sample.ip) : ""};
  }
  return std::nullopt;
}

}  // namespace auxreel

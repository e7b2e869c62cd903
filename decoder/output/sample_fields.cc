#include "decoder/output/sample_fields.h"

#include <array>
#include <bit>
#include <string>

#include "base/byte_cursor.h"
#include "proto/record/read_values.h"

namespace auxreel {
namespace {

constexpr std::uint64_t Bits(std::uint64_t word, int first, int count) {
  return word >> first & ((std::uint64_t{1} << count) - 1);
}

// By their bit in the attr's mask.
std::string RegisterName(std::size_t bit, bool x86) {
  constexpr auto kX86 = std::to_array<std::string_view>(
      {"ax", "bx", "cx", "dx", "si", "di", "bp",  "sp",  "ip",  "flags", "cs",  "ss",
       "ds", "es", "fs", "gs", "r8", "r9", "r10", "r11", "r12", "r13",   "r14", "r15"});
  constexpr std::size_t kFirstXmm = 32;
  if (x86 && bit < kX86.size()) return std::string(kX86[bit]);
  if (x86 && bit >= kFirstXmm) {
    return "xmm" + std::to_string((bit - kFirstXmm) / 2) + (bit % 2 == 0 ? "_low" : "_high");
  }
  return "reg" + std::to_string(bit);
}

void WriteRegisters(std::string_view name, const Registers& registers, std::uint64_t mask, bool x86,
                    FieldWriter& out) {
  if (registers.abi == 0) return;
  out.OpenGroup(name);
  out.Number("abi", registers.abi);
  for (const std::uint64_t value : registers.values) {
    out.Hex(RegisterName(static_cast<std::size_t>(std::countr_zero(mask)), x86), value);
    mask &= mask - 1;
  }
  out.Close();
}

void WriteCounters(const Attr& attr, std::span<const std::uint64_t> words, FieldWriter& out) {
  const ReadValues values(attr.read_format, words);
  const auto has = [&](std::uint64_t bit) { return (attr.read_format & bit) != 0; };
  out.OpenGroup("read");
  if (has(PERF_FORMAT_TOTAL_TIME_ENABLED)) out.Number("enabled_ns", values.time_enabled());
  if (has(PERF_FORMAT_TOTAL_TIME_RUNNING)) out.Number("running_ns", values.time_running());
  out.OpenList("counters");
  for (std::size_t member = 0; member < values.size(); ++member) {
    const CounterValue counter = values[member];
    out.OpenGroup("");
    out.Number("value", counter.value);
    if (has(PERF_FORMAT_ID)) out.Number("id", counter.id);
    if (has(PERF_FORMAT_LOST)) out.Number("lost", counter.lost);
    out.Close();
  }
  out.Close();
  out.Close();
}

void WriteEventTrace(std::uint32_t head, ByteCursor cursor, FieldWriter& out) {
  constexpr auto kTypes =
      std::to_array<std::string_view>({"", "INTR", "IRET", "SMI", "RSM", "SIPI", "INIT", "VMENTRY",
                                       "VMEXIT", "VMEXIT_INTR", "SHUTDOWN", "", "UINTR", "UIRET"});
  const std::uint64_t type = Bits(head, 0, 5);
  out.Number("type", type);
  if (type < kTypes.size() && !kTypes[type].empty()) out.Word("name", kTypes[type]);
  out.Flag("exact_ip", Bits(head, 7, 1) != 0);
  out.Number("vector", Bits(head, 8, 8));
  out.OpenList("data");
  for (std::uint64_t left = Bits(head, 16, 16); left > 0 && cursor.rest().size() >= 16; --left) {
    out.OpenGroup("");
    out.Number("type", Bits(cursor.Read<std::uint64_t>(), 0, 16));
    out.Hex("value", cursor.Read<std::uint64_t>());
    out.Close();
  }
  out.Close();
}

}  // namespace

void WriteOtherFields(const Attr& attr, const Sample& sample, bool x86, FieldWriter& out) {
  if (!sample.read.empty()) WriteCounters(attr, sample.read, out);
  if (sample.branch_hw_index && *sample.branch_hw_index != UINT64_MAX) {
    out.Number("branch_hw_index", *sample.branch_hw_index);
  }
  if (!sample.branch_counters.empty()) {
    out.OpenList("branch_counters");
    for (const std::uint64_t counters : sample.branch_counters) out.Hex("", counters);
    out.Close();
  }
  WriteRegisters("user_regs", sample.user_regs, attr.sample_regs_user, x86, out);
  if (!sample.user_stack.empty()) out.Number("user_stack_bytes", sample.user_stack_valid);
  if (attr.Has(PERF_SAMPLE_WEIGHT)) out.Number("weight", sample.weight);
  if (attr.Has(PERF_SAMPLE_WEIGHT_STRUCT)) {
    out.Number("weight", Bits(sample.weight, 0, 32));
    out.Number("weight2", Bits(sample.weight, 32, 16));
    out.Number("weight3", Bits(sample.weight, 48, 16));
  }
  if (attr.Has(PERF_SAMPLE_DATA_SRC)) out.Hex("data_src", sample.data_src);
  if (attr.Has(PERF_SAMPLE_TRANSACTION)) out.Hex("transaction", sample.transaction);
  WriteRegisters("intr_regs", sample.intr_regs, attr.sample_regs_intr, x86, out);
  if (attr.Has(PERF_SAMPLE_PHYS_ADDR)) out.Hex("phys_addr", sample.phys_addr);
  if (attr.Has(PERF_SAMPLE_CGROUP)) out.Number("cgroup", sample.cgroup);
  if (attr.Has(PERF_SAMPLE_DATA_PAGE_SIZE)) out.Number("data_page_size", sample.data_page_size);
  if (attr.Has(PERF_SAMPLE_CODE_PAGE_SIZE)) out.Number("code_page_size", sample.code_page_size);
  if (!sample.aux.empty()) out.Number("aux_bytes", sample.aux.size());
}

void WritePayloadFields(SynthConfig config, ByteSpan raw, FieldWriter& out) {
  ByteCursor cursor(raw);
  const auto head = cursor.Read<std::uint32_t>();
  const auto word = ByteCursor(cursor).Read<std::uint64_t>();
  switch (config) {
    case SynthConfig::kPtwrite:
      out.Flag("exact_ip", Bits(head, 0, 1) != 0);
      out.Hex("payload", word);
      return;
    case SynthConfig::kMwait:
      out.Number("hints", Bits(word, 0, 8));
      out.Number("extensions", Bits(word, 32, 2));
      return;
    case SynthConfig::kPwre:
      out.Flag("hardware", Bits(word, 7, 1) != 0);
      out.Number("cstate", Bits(word, 12, 4));
      out.Number("sub_cstate", Bits(word, 8, 4));
      return;
    case SynthConfig::kExstop:
      out.Flag("exact_ip", Bits(head, 0, 1) != 0);
      return;
    case SynthConfig::kPwrx:
      out.Number("deepest_cstate", Bits(word, 0, 4));
      out.Number("last_cstate", Bits(word, 4, 4));
      out.Number("wake_reason", Bits(word, 8, 4));
      return;
    case SynthConfig::kCbr:
      out.Number("cbr", Bits(head, 0, 8));
      out.Number("max_nonturbo", Bits(head, 16, 8));
      out.Number("freq_khz", cursor.Read<std::uint32_t>());
      return;
    case SynthConfig::kPsb:
      out.Number("offset", word);
      return;
    case SynthConfig::kEvt:
      WriteEventTrace(head, cursor, out);
      return;
    case SynthConfig::kIflag:
      out.Flag("iflag", Bits(head, 0, 1) != 0);
      out.Flag("via_branch", Bits(head, 1, 1) != 0);
      out.Hex("branch_ip", word);
      return;
  }
  out.Data("raw", raw);
}

}  // namespace auxreel

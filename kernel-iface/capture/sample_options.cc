#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"
#include "base/units.h"
#include "kernel-iface/capture/plan_steps.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kDefaultFrequency = 4000;
constexpr std::uint64_t kDefaultStackBytes = 8192;

// By bit. The kernel does not sample the data segment registers of 64-bit tasks.
constexpr auto kRegisters = std::to_array<std::string_view>(
    {"ax", "bx", "cx", "dx", "si", "di", "bp",  "sp",  "ip",  "flags", "cs",  "ss",
     "",   "",   "",   "",   "r8", "r9", "r10", "r11", "r12", "r13",   "r14", "r15"});
constexpr std::uint64_t kAllRegisters = 0xff0fff;

Result<std::uint64_t> ParseRegisters(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (text == "all") return kAllRegisters;
  std::uint64_t mask = 0;
  for (const std::string_view name : Split(text, ',')) {
    const auto* const found = std::ranges::find(kRegisters, Trim(name));
    if (found == kRegisters.end() || found->empty()) {
      return Fail(ErrorKind::kUsage,
                  "'{}' is not a register.\n"
                  "The registers are ax, bx, cx, dx, si, di, bp, sp, ip, flags, cs, ss, r8 to r15, "
                  "or all.",
                  name);
    }
    mask |= 1ULL << (found - kRegisters.begin());
  }
  return mask;
}

Result<> SetCallGraph(std::string_view text, Attr& attr) {
  const std::size_t comma = text.find(',');
  const std::string_view mode = text.substr(0, comma);
  const std::string_view size = comma == text.npos ? "" : text.substr(comma + 1);
  if (mode.empty() || mode == "no") return {};
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  if (mode == "fp") {
    const auto depth = size.empty() ? attr.sample_max_stack : ParseUnsigned(size);
    if (depth && *depth <= UINT16_MAX) {
      attr.sample_max_stack = static_cast<std::uint16_t>(*depth);
      return {};
    }
  }
  attr.exclude_callchain_user = 1;
  if (text == "lbr") {
    attr.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
                              PERF_SAMPLE_BRANCH_NO_CYCLES | PERF_SAMPLE_BRANCH_NO_FLAGS;
    return {};
  }
  if (mode != "dwarf") {
    return Fail(ErrorKind::kUsage,
                "'{}' is no way to record call graphs.\nUse fp[,DEPTH], dwarf[,SIZE] or lbr.",
                text);
  }
  AUXREEL_ASSIGN(const std::uint64_t bytes, size.empty() ? kDefaultStackBytes : ParseSize(size));
  if (bytes == 0 || bytes > kMaxRecordSize) {
    return Fail(ErrorKind::kUsage, "a sample holds 1 to {} bytes of stack, not {}.", kMaxRecordSize,
                bytes);
  }
  attr.sample_type |= PERF_SAMPLE_STACK_USER;
  attr.sample_stack_user = static_cast<std::uint32_t>(AlignUp(bytes, 8));
  attr.sample_regs_user = kAllRegisters;
  return {};
}

Result<> SetRate(const CaptureSpec& spec, Attr& attr) {
  if (spec.period && spec.frequency) {
    return Fail(ErrorKind::kUsage, "-F and -c both set how often to sample.\nGive one of them.");
  }
  if (const std::uint64_t rate = spec.period.value_or(spec.frequency.value_or(1));
      rate == 0 || rate > INT64_MAX) {
    return Fail(ErrorKind::kUsage, "{} must be 1 or more, and below 2^63.",
                spec.period ? "-c" : "-F");
  }
  if (attr.sample_period == 0) {
    const bool every_hit = attr.type == PERF_TYPE_TRACEPOINT || attr.type == PERF_TYPE_BREAKPOINT;
    attr.freq = spec.frequency || (!spec.period && !every_hit);
    attr.sample_period =
        attr.freq ? spec.frequency.value_or(kDefaultFrequency) : spec.period.value_or(1);
  }
  // With a fixed period, this field makes the kernel sample a software event at every hit.
  if (attr.freq || attr.sample_period == 1) attr.sample_type |= PERF_SAMPLE_PERIOD;
  return {};
}

std::uint64_t WeightField(const Host& host) {
  Attr probe = DummyAttr();
  probe.sample_type = PERF_SAMPLE_WEIGHT_STRUCT;
  return host.accepts(probe) ? PERF_SAMPLE_WEIGHT_STRUCT : PERF_SAMPLE_WEIGHT;
}

void RaisePrecision(const Host& host, Attr& attr) {
  Attr probe = attr;
  probe.disabled = 1;
  probe.aux_output = 0;
  probe.aux_sample_size = 0;
  probe.precise_ip = 3;
  while (probe.precise_ip > 0 && !host.accepts(probe))
    probe.precise_ip = (probe.precise_ip - 1U) & 3;
  attr.precise_ip = probe.precise_ip;
}

}  // namespace

Result<> ApplySampleOptions(const CaptureSpec& spec, const Host& host, EventConfig& event) {
  Attr& attr = event.attr;
  AUXREEL_TRY(SetRate(spec, attr));
  AUXREEL_ASSIGN(attr.sample_regs_user, ParseRegisters(spec.user_regs));
  AUXREEL_ASSIGN(attr.sample_regs_intr, ParseRegisters(spec.intr_regs));
  if (spec.branch_any && attr.branch_sample_type == 0)
    attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
  AUXREEL_TRY(SetCallGraph(event.call_graph.value_or(spec.call_graph), attr));

  if (event.tracepoint) attr.sample_type |= PERF_SAMPLE_RAW;
  if (attr.type == PERF_TYPE_BREAKPOINT) attr.sample_type |= PERF_SAMPLE_ADDR;
  if (spec.data_address) attr.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
  if (spec.weight) attr.sample_type |= WeightField(host);
  if (spec.transaction) attr.sample_type |= PERF_SAMPLE_TRANSACTION;
  if (spec.phys_data) attr.sample_type |= PERF_SAMPLE_PHYS_ADDR;
  if (attr.branch_sample_type != 0) attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
  if (attr.sample_regs_user != 0) attr.sample_type |= PERF_SAMPLE_REGS_USER;
  if (attr.sample_regs_intr != 0) attr.sample_type |= PERF_SAMPLE_REGS_INTR;
  if (event.max_precision) RaisePrecision(host, attr);
  return {};
}

}  // namespace auxreel

#include "kernel-iface/pmu/intel_pt.h"

#include <array>
#include <bit>
#include <string>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

struct TermRule {
  const char* term;
  const char* needs;             // The capability without which the term must be zero.
  const char* values = nullptr;  // The capability that is a bitmap of its allowed values.
};

constexpr auto kTermRules = std::to_array<TermRule>({
    {"cyc", "psb_cyc"},
    {"cyc_thresh", "psb_cyc", "cycle_thresholds"},
    {"psb_period", "psb_cyc", "psb_periods"},
    {"mtc", "mtc"},
    {"mtc_period", "mtc", "mtc_periods"},
    {"pwr_evt", "power_event_trace"},
    {"ptw", "ptwrite"},
    {"fup_on_ptw", "ptwrite"},
    {"event", "event_trace"},
    {"notnt", "tnt_disable"},
});

void SetTerm(const Pmu& pmu, const std::string& term, std::uint64_t value, Attr& attr) {
  if (pmu.format.contains(term)) pmu.format.at(term).Set(attr, value);
}

std::uint64_t TermOf(const Pmu& pmu, const std::string& term, const Attr& attr) {
  return pmu.format.contains(term) ? pmu.format.at(term).Get(attr) : 0;
}

// The largest value in the bitmap that is at most `wanted`, or else its smallest.
std::uint64_t NearestAllowed(std::uint64_t allowed, unsigned wanted) {
  if (allowed == 0) return 0;
  const std::uint64_t lower = allowed & ((2ULL << wanted) - 1);
  return static_cast<std::uint64_t>(lower != 0 ? 63 - std::countl_zero(lower)
                                               : std::countr_zero(allowed));
}

std::string ListBits(std::uint64_t bitmap) {
  std::string text;
  for (; bitmap != 0; bitmap &= bitmap - 1) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", std::countr_zero(bitmap));
  }
  return text;
}

}  // namespace

void SetPtDefaults(const Pmu& pmu, Attr& attr) {
  constexpr unsigned kUsualPeriod = 3;
  for (const char* term : {"tsc", "pt", "branch"}) SetTerm(pmu, term, 1, attr);
  if (pmu.Capability("mtc") != 0) {
    SetTerm(pmu, "mtc", 1, attr);
    SetTerm(pmu, "mtc_period", NearestAllowed(pmu.Capability("mtc_periods"), kUsualPeriod), attr);
  }
  if (pmu.Capability("psb_cyc") != 0) {
    SetTerm(pmu, "psb_period", NearestAllowed(pmu.Capability("psb_periods"), kUsualPeriod), attr);
  }
}

void SetShortestPsbPeriod(const Pmu& pmu, Attr& attr) {
  Attr usual;
  SetPtDefaults(pmu, usual);
  if (TermOf(pmu, "psb_period", attr) == TermOf(pmu, "psb_period", usual)) {
    SetTerm(pmu, "psb_period", 0, attr);
  }
}

Result<> CheckPtTerms(const Pmu& pmu, const Attr& attr) {
  for (const TermRule& rule : kTermRules) {
    const std::uint64_t value = TermOf(pmu, rule.term, attr);
    if (value == 0) continue;
    if (pmu.Capability(rule.needs) == 0) {
      return Fail("this CPU cannot do '{}': its capability {} is 0.\nLeave the term out.",
                  rule.term, rule.needs);
    }
    if (rule.values == nullptr) continue;
    if (const std::uint64_t allowed = pmu.Capability(rule.values);
        value >= 64 || (allowed >> value & 1) == 0) {
      return Fail("this CPU cannot do '{}={}'.\nIt allows {}.", rule.term, value,
                  ListBits(allowed));
    }
  }
  if (TermOf(pmu, "fup_on_ptw", attr) != 0 && TermOf(pmu, "ptw", attr) == 0) {
    return Fail(ErrorKind::kUsage,
                "'fup_on_ptw' adds an address to PTWRITE packets, which are off.\nAdd 'ptw'.");
  }
  if (TermOf(pmu, "branch", attr) != 0 && TermOf(pmu, "pt", attr) == 0) {
    return Fail(ErrorKind::kUsage,
                "the kernel refuses 'pt=0' beside 'branch'.\nLeave 'pt=0' out; 'branch=0' turns "
                "branches off.");
  }
  return {};
}

PtInfo DescribePt(const Pmu& pmu) {
  const auto number = [](std::string_view text) {
    return static_cast<std::uint32_t>(ParseUnsigned(text).value_or(0));
  };
  PtInfo info{
      .pmu_type = pmu.type,
      .max_non_turbo_ratio = number(ReadSetting(pmu.folder + "/max_nonturbo_ratio").value_or("")),
      .has_event_trace = pmu.Capability("event_trace") != 0};
  const std::string ratio = ReadSetting(pmu.folder + "/tsc_art_ratio").value_or("");
  if (const auto parts = Split(ratio, ':'); parts.size() == 2) {
    info.tsc_ctc_numerator = number(parts[0]);
    info.tsc_ctc_denominator = number(parts[1]);
  }
  return info;
}

}  // namespace auxreel

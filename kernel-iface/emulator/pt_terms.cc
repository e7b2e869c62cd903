#include "kernel-iface/emulator/pt_terms.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "kernel-iface/emulator/machine.h"

namespace auxreel::emulator {
namespace {

struct Term {
  std::string_view name;
  std::uint64_t mask;
};

constexpr std::uint64_t kPsbPeriod = 0xfULL << kPsbPeriodShift;
constexpr std::uint64_t kTracesBranches = pt_config::kPassThrough | pt_config::kBranch;

constexpr std::array<Term, 9> kTerms{{
    {"pt", pt_config::kPassThrough},
    {"branch", pt_config::kBranch},
    {"tsc", pt_config::kTsc},
    {"noretcomp", pt_config::kNoReturnCompression},
    {"mtc", pt_config::kMtc},
    {"mtc_period", pt_config::kMtcPeriod},
    {"cyc", pt_config::kCyc},
    {"cyc_thresh", 0xfULL << kCycThresholdShift},
    {"psb_period", kPsbPeriod},
}};

// An MTC every 1,000 instructions, and a PSB every 4 KiB.
constexpr std::uint64_t kDefaultConfig = kTracesBranches | pt_config::kTsc | pt_config::kMtc |
                                         3 << pt_config::kMtcPeriodShift | 1 << kPsbPeriodShift;

Result<> ApplyTerm(std::string_view text, std::uint64_t& config) {
  const std::size_t equals = text.find('=');
  const std::string_view name = Trim(text.substr(0, equals));
  const auto* term = std::ranges::find(kTerms, name, &Term::name);
  if (term == kTerms.end()) {
    return Fail(ErrorKind::kUsage,
                "the emulator has no intel_pt term '{}'.\nIt has tsc, noretcomp, mtc, mtc_period, "
                "cyc, cyc_thresh and psb_period.",
                name);
  }
  const std::uint64_t unit = term->mask & -term->mask;
  const auto value =
      equals == std::string_view::npos ? 1 : ParseUnsigned(Trim(text.substr(equals + 1)));
  if (!value || *value > term->mask / unit) {
    return Fail(ErrorKind::kUsage, "'{}': {} takes a number from 0 to {}", text, name,
                term->mask / unit);
  }
  config = (config & ~term->mask) | *value * unit;
  return {};
}

Result<std::uint64_t> ParseEvent(std::string_view text) {
  constexpr std::string_view kPmu = "intel_pt/";
  const std::size_t close = text.find('/', kPmu.size());
  if (!text.starts_with(kPmu) || close == std::string_view::npos ||
      (text.substr(close) != "/" && text.substr(close) != "/u")) {
    return Fail(ErrorKind::kUsage,
                "the emulator cannot record '{}'.\nIts one event is intel_pt/TERMS/u.", text);
  }
  std::uint64_t config = kDefaultConfig;
  for (const std::string_view term : Split(text.substr(kPmu.size(), close - kPmu.size()), ',')) {
    AUXREEL_TRY(ApplyTerm(term, config));
  }
  if ((config & kTracesBranches) != kTracesBranches) {
    return Fail(ErrorKind::kUsage,
                "the emulator always traces branches.\nLeave out pt and branch.");
  }
  if ((config & pt_config::kTsc) == 0) config &= ~pt_config::kMtc;
  return config;
}

Result<> CheckOptions(const CaptureSpec& spec) {
  const std::pair<bool, std::string_view> refused[] = {
      {!spec.pids.empty(), "-p"},
      {!spec.tids.empty(), "-t"},
      {spec.all_cpus, "-a"},
      {!spec.cpus.empty(), "-C"},
      {!spec.cgroup.empty(), "--cgroup"},
      {!spec.unit.empty(), "--unit"},
      {spec.events.size() > 1, "a second event"},
      {!spec.events.empty() && !spec.events.front().filter.empty(), "--filter"},
      {spec.sched, "--sched"},
      {spec.power, "--power"},
      {spec.io, "--io"},
      {spec.frequency.has_value(), "-F"},
      {spec.period.has_value(), "-c"},
      {!spec.call_graph.empty(), "-g or --call-graph"},
      {spec.data_address, "-d"},
      {spec.branch_any, "-b"},
      {spec.weight, "-W"},
      {spec.transaction, "--transaction"},
      {spec.phys_data, "--phys-data"},
      {!spec.user_regs.empty() || !spec.intr_regs.empty(), "registers in samples"},
      {spec.snapshot, "--snapshot"},
      {spec.aux_sample.has_value(), "--aux-sample"},
  };
  for (const auto& [given, name] : refused) {
    if (!given) continue;
    return Fail(ErrorKind::kUsage,
                "the emulator does not go with {}: it only traces a command that it starts.\n"
                "Leave that out, or record without the emulator.",
                name);
  }
  if (!spec.command.empty()) return {};
  return Fail(ErrorKind::kUsage,
              "the emulator needs a command to run.\nName one: --emulate -- COMMAND");
}

}  // namespace

Result<std::uint64_t> EmulatedPtConfig(const CaptureSpec& spec) {
  AUXREEL_TRY(CheckOptions(spec));
  return spec.events.empty() ? kDefaultConfig : ParseEvent(Trim(spec.events.front().text));
}

}  // namespace auxreel::emulator

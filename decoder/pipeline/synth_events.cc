#include "decoder/pipeline/synth_events.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace auxreel {
namespace {

namespace kind = pt::step_kind;

constexpr std::uint64_t kIdDistance = 1'000'000'000;

std::uint64_t NanosecondsToTicks(const TimeConversion& time, std::uint64_t ns) {
  return time.ToTsc({ns + time.zero}).ticks;
}

std::uint64_t PeriodInOwnUnit(const PtInfo& info, const Itrace& itrace) {
  if (itrace.period_unit != Itrace::PeriodUnit::kNanoseconds) return itrace.period;
  return NanosecondsToTicks(info.time.value_or(TimeConversion{}), itrace.period);
}

std::uint32_t WantedSteps(const Itrace& itrace) {
  constexpr std::uint32_t kPower =
      kind::kPsb | kind::kCbr | kind::kMwait | kind::kPwre | kind::kExstop | kind::kPwrx;
  return (itrace.instructions || itrace.cycles ? kind::kInstruction : 0) |
         (itrace.transactions ? kind::kTransaction : 0) | (itrace.ptwrites ? kind::kPtwrite : 0) |
         (itrace.power ? kPower : 0) | (itrace.pebs ? kind::kPebs : 0) |
         (itrace.event_trace ? kind::kEvent | kind::kIflag : 0);
}

Attr CommonAttr(const TraceRecording& recording, const pt::Config& config) {
  const Attr& traced = recording.event.attr;
  Attr attr;
  attr.type = PERF_TYPE_HARDWARE;
  attr.sample_type = traced.sample_type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                                           (recording.session.pt->per_cpu ? PERF_SAMPLE_CPU : 0));
  attr.sample_type |=
      PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_PERIOD;
  if (config.time) attr.sample_type |= PERF_SAMPLE_TIME;
  attr.exclude_user = traced.exclude_user;
  attr.exclude_kernel = traced.exclude_kernel;
  attr.exclude_hv = traced.exclude_hv;
  attr.exclude_host = traced.exclude_host;
  attr.exclude_guest = traced.exclude_guest;
  attr.sample_id_all = traced.sample_id_all;
  attr.read_format = traced.read_format;
  return attr;
}

}  // namespace

std::uint16_t SelectedBranches(const Itrace& itrace) {
  using namespace branch_flag;  // NOLINT(google-build-using-namespace)
  if (!itrace.calls && !itrace.returns) return itrace.branches ? UINT16_MAX : 0;
  return static_cast<std::uint16_t>((itrace.calls ? kCall | kAsync | kTraceEnd : 0) |
                                    (itrace.returns ? kReturn | kTraceBegin : 0));
}

pt::Config MakeDecoderConfig(const TraceRecording& recording, const Itrace& itrace, bool ipc) {
  const PtInfo& info = *recording.session.pt;
  const std::uint64_t terms = recording.event.attr.config;
  const auto has = [&](std::uint64_t term) { return (terms & term) != 0; };
  const bool timed = has(pt_config::kTsc) && !itrace.timeless &&
                     std::ranges::all_of(recording.session.events, [](const EventInfo& event) {
                       return event.attr.Has(PERF_SAMPLE_TIME);
                     });
  // Whole ratios, which most are, then take no division.
  const std::uint32_t common =
      std::max(std::gcd(info.tsc_ctc_numerator, info.tsc_ctc_denominator), 1U);
  pt::Config config{
      .has_branches = !has(pt_config::kPassThrough) || has(pt_config::kBranch),
      .has_cyc = has(pt_config::kCyc),
      .has_event_trace = info.has_event_trace && has(pt_config::kEventTrace),
      .return_compression = !has(pt_config::kNoReturnCompression),
      .time = timed ? info.time : std::nullopt,
      .mtc_shift =
          static_cast<unsigned>((terms & pt_config::kMtcPeriod) >> pt_config::kMtcPeriodShift),
      .tsc_ctc_numerator = info.tsc_ctc_numerator / common,
      .tsc_ctc_denominator = info.tsc_ctc_numerator != 0 ? info.tsc_ctc_denominator / common : 0,
      .max_non_turbo_ratio = info.max_non_turbo_ratio,
      .errata = pt::Errata::Of(recording.session.cpu_id),
      .filters = pt::ParseFilters(info.filter),
      .wanted_branches = SelectedBranches(itrace),
      .wanted_steps = WantedSteps(itrace) | (ipc ? kind::kIpc : 0),
      .ipc_branches = ipc ? SelectedBranches(itrace) : std::uint16_t{0},
      .quick = std::max(itrace.quick, has(pt_config::kNoTnt) ? 1U : 0U),
      .count_cycles = ipc || itrace.cycles,
      .approximate_ipc = itrace.approximate_ipc,
      .log = itrace.log};
  if (itrace.callchain || itrace.add_callchain) {
    config.wanted_branches |= branch_flag::kCall | branch_flag::kReturn | branch_flag::kTraceBegin;
  }
  if (itrace.branch_stack || itrace.add_branch_stack) config.wanted_branches = UINT16_MAX;
  if (itrace.instructions || itrace.cycles) {
    const std::uint64_t period = PeriodInOwnUnit(info, itrace);
    if (period == 0 || itrace.period_unit == Itrace::PeriodUnit::kInstructions) {
      config.instruction_period = std::max<std::uint64_t>(period, 1);
    } else {
      config.tick_period = std::bit_floor(period);
    }
  }
  return config;
}

SynthEvents SynthEvents::Declare(const TraceRecording& recording, const Itrace& itrace,
                                 const pt::Config& config, EventDispatcher& dispatcher) {
  const auto& instances = recording.event.instances;
  std::uint64_t id = kIdDistance + (instances.empty() ? 0 : instances[0].id);
  const auto add = [&](Attr attr, std::uint64_t attr_config, const char* name) {
    attr.config = attr_config;
    while (dispatcher.session().events.FindId(id)) ++id;
    return dispatcher.AddSynthesized({attr, name, {{.id = id}}});
  };

  SynthEvents events;
  Attr attr = CommonAttr(recording, config);
  if (itrace.branches) {
    Attr branches = attr;
    branches.sample_period = 1;
    branches.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_RAW;
    events.branches = add(branches, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "branches");
  }
  if (itrace.callchain) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  if (itrace.branch_stack) {
    attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
    attr.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX;
  }
  attr.sample_period = PeriodInOwnUnit(*recording.session.pt, itrace);
  if (itrace.instructions)
    events.instructions = add(attr, PERF_COUNT_HW_INSTRUCTIONS, "instructions");
  if (itrace.cycles) events.cycles = add(attr, PERF_COUNT_HW_CPU_CYCLES, "cycles");
  attr.sample_type &= ~std::uint64_t{PERF_SAMPLE_PERIOD};
  attr.sample_period = 1;
  if (itrace.transactions)
    events.transactions = add(attr, PERF_COUNT_HW_INSTRUCTIONS, "transactions");

  attr.type = kSynthType;
  attr.sample_type |= PERF_SAMPLE_RAW;
  const auto with_payload = [&](std::uint32_t step_kind, SynthConfig synth, const char* name) {
    return WithPayload{step_kind, add(attr, static_cast<std::uint64_t>(synth), name)};
  };
  using enum SynthConfig;
  if (itrace.ptwrites) events.ptwrite = with_payload(kind::kPtwrite, kPtwrite, "ptwrite").event;
  auto& leading = events.leading;
  if (itrace.power) {
    leading.push_back(with_payload(kind::kCbr, kCbr, "cbr"));
    leading.insert(leading.begin(), with_payload(kind::kPsb, kPsb, "psb"));
  }
  if (itrace.power && (recording.event.attr.config & pt_config::kPowerEvents) != 0) {
    leading.insert(
        leading.end(),
        {with_payload(kind::kMwait, kMwait, "mwait"), with_payload(kind::kPwre, kPwre, "pwre"),
         with_payload(kind::kExstop, kExstop, "exstop"), with_payload(kind::kPwrx, kPwrx, "pwrx")});
  }
  if (itrace.event_trace && (recording.event.attr.config & pt_config::kEventTrace) != 0) {
    leading.insert(leading.begin(), {with_payload(kind::kEvent, kEvt, "evt"),
                                     with_payload(kind::kIflag, kIflag, "iflag")});
  }
  return events;
}

void WritePayload(std::uint32_t step_kind, const pt::Step& step, const pt::Config& config,
                  Bytes& out) {
  const pt::Payloads& payloads = step.payloads;
  const std::uint32_t exact_ip = payloads.exact_ip ? 1 : 0;
  const auto write = [&](std::uint32_t head, std::uint64_t value) {
    AppendValue(out, head);
    AppendValue(out, value);
  };
  out.clear();
  switch (step_kind) {
    case kind::kPtwrite:
      return write(exact_ip, payloads.ptwrite);
    case kind::kPsb:
      return write(0, payloads.psb_offset);
    case kind::kMwait:
      return write(0, payloads.mwait);
    case kind::kPwre:
      return write(0, payloads.pwre);
    case kind::kPwrx:
      return write(0, payloads.pwrx);
    case kind::kExstop:
      return AppendValue(out, exact_ip);
    case kind::kCbr: {
      const bool known = config.time && config.max_non_turbo_ratio != 0;
      const std::uint64_t hz = known ? NanosecondsToTicks(*config.time, 1'000'000'000) : 0;
      const std::uint64_t khz_per_step = known ? hz / config.max_non_turbo_ratio / 1000 : 0;
      return write(payloads.cbr | config.max_non_turbo_ratio << 16,
                   static_cast<std::uint32_t>((payloads.cbr & 0xff) * khz_per_step));
    }
    case kind::kIflag: {
      const bool via_branch = (step.kinds & kind::kBranch) != 0;
      return write((payloads.interrupts_enabled ? 1 : 0) | (via_branch ? 2 : 0), step.at.to);
    }
    default:
      AppendValue(out, static_cast<std::uint32_t>(payloads.event_type | exact_ip << 7 |
                                                  unsigned{payloads.event_vector} << 8 |
                                                  payloads.event_data.size() << 16));
      for (const pt::Item& item : payloads.event_data) {
        AppendValue(out, std::array<std::uint64_t, 2>{item.id, item.value});
      }
  }
}

}  // namespace auxreel

#include <algorithm>

#include "base/file.h"
#include "base/units.h"
#include "kernel-iface/capture/plan_steps.h"
#include "kernel-iface/pmu/intel_pt.h"
#include "kernel-iface/procfs/existing_state.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxAuxSample = 60 << 10;

bool NeedsAuxLeader(const EventConfig& event) {
  return event.attr.aux_output || event.attr.aux_sample_size != 0 ||
         (AuxActionOf(event.attr) & (aux_action::kPause | aux_action::kResume)) != 0;
}

// Returns the members of its group.
Result<std::span<EventConfig>> MoveAuxGroupFirst(std::vector<EventConfig>& events,
                                                 bool adopt_rest) {
  const auto leader = std::ranges::find(events, true, &EventConfig::writes_aux);
  if (leader == events.end()) return {};
  if (std::ranges::count(events, true, &EventConfig::writes_aux) > 1) {
    return Fail(ErrorKind::kUsage,
                "a recording has one AUX area, and two events want it.\nGive one intel_pt event.");
  }
  if (leader->member) {
    return Fail(ErrorKind::kUsage, "'{}' must lead its group.\nPut it first in the braces.",
                leader->name);
  }
  const auto end = std::find_if_not(leader + 1, events.end(), std::mem_fn(&EventConfig::member));
  const auto members = static_cast<std::size_t>(end - leader - 1);
  std::rotate(events.begin(), leader, end);
  const std::span rest = std::span(events).subspan(1);
  if (members > 0 || !adopt_rest) return rest.first(members);
  for (EventConfig& event : rest) event.member = true;
  return rest;
}

Result<> SetUpAuxSamples(const CaptureSpec& spec, std::span<EventConfig> members, Plan& plan) {
  if (spec.aux_sample && members.empty()) {
    return Fail(ErrorKind::kUsage,
                "--aux-sample adds trace to the samples of another event.\n"
                "Name both: -e intel_pt//u -e branch-misses:u");
  }
  for (EventConfig& event : members) {
    std::uint64_t size = event.attr.aux_sample_size;
    if (size == 0 && spec.aux_sample)
      size = *spec.aux_sample == 0 ? kDefaultAuxSample : *spec.aux_sample;
    if (size == 0) continue;
    if (size > kMaxAuxSample) {
      return Fail(ErrorKind::kUsage,
                  "a sample holds at most {} of trace, not {}.\nFor more, use --snapshot.",
                  FormatSize(kMaxAuxSample), FormatSize(size));
    }
    if (spec.snapshot) {
      return Fail(ErrorKind::kUsage,
                  "--snapshot and --aux-sample exclude each other.\nGive one of them.");
    }
    event.attr.aux_sample_size = static_cast<std::uint32_t>(size);
    event.attr.sample_type |= PERF_SAMPLE_AUX;
    plan.overwrite_aux = true;
  }
  return {};
}

void DescribeTrace(const CaptureSpec& spec, const Host& host, Plan& plan) {
  EventConfig& event = plan.events.front();
  const Pmu& pmu = *host.catalog.pmus.Find(kIntelPt);
  if (plan.overwrite_aux && !spec.snapshot) SetShortestPsbPeriod(pmu, event.attr);

  PtInfo& info = plan.pt.emplace(DescribePt(pmu));
  info.time = host.tsc_time;
  info.snapshot = spec.snapshot;
  info.per_cpu = plan.scope != Scope::kThreads;
  info.filter = event.filter;
  if (!info.per_cpu) return;
  info.switches = plan.scope == Scope::kCpus ? SwitchSource::kCpuWide : SwitchSource::kPerTask;
  if (!info.time || (event.attr.config & pt_config::kTsc) == 0) {
    plan.notices.push_back(
        fmt::format("{}, so the trace has no times and threads cannot be told apart; --per-thread "
                    "keeps them apart",
                    info.time ? "'tsc' is off" : "this kernel's clock does not follow the TSC"));
  }
}

}  // namespace

Result<> ResolveAddressFilter(const KernelSourceOptions& options, const Host& host,
                              EventConfig& event, Plan& plan) {
  const auto locate = [&](const std::string& file, std::string_view symbol) -> Result<FileRange> {
    if (file.empty() && !options.user_only) return LocateKernelSymbol(host.procfs, symbol);
    if (!file.empty() && options.locate_symbol) return options.locate_symbol(file, symbol);
    return Fail(ErrorKind::kUsage, "cannot look up '{}'.\nWrite: filter OFFSET / SIZE @ FILE",
                symbol);
  };
  AUXREEL_ASSIGN(const auto filters, ParseAddressFilters(event.filter, locate));
  const std::uint64_t slots =
      ReadNumber(host.catalog.pmus.Find(event.pmu)->folder + "/nr_addr_filters").value_or(0);
  if (filters.size() > slots) {
    return Fail("this CPU has {} address filters, not {}.\n{}", slots, filters.size(),
                slots == 0 ? "Leave --filter out." : "Join neighbours: filter FIRST / LAST @ FILE");
  }
  for (const AddressFilter& filter : filters) {
    if (filter.file.empty() && (event.attr.exclude_kernel || options.user_only)) {
      return Fail(ErrorKind::kUsage,
                  "a filter without a file is on the kernel, which '{}' does not trace.\n"
                  "Name the file: filter main @ /usr/bin/x",
                  event.name);
    }
    if (!filter.file.empty() && plan.scope == Scope::kCpus) {
      return Fail(ErrorKind::kUsage,
                  "the kernel filters on a file only for tasks, not for whole CPUs.\nUse a "
                  "command, -p or -t.");
    }
    if (std::string warning = WhyIgnored(filter); !warning.empty()) {
      plan.notices.push_back(std::move(warning));
    }
  }
  event.filter = FormatAddressFilters(filters);
  return {};
}

Result<> SetUpAux(const CaptureSpec& spec, const Host& host, Plan& plan) {
  auto& events = plan.events;
  const bool traces = std::ranges::any_of(events, &EventConfig::writes_aux);
  if (!traces && (spec.snapshot || spec.aux_sample || spec.aux_size)) {
    return Fail(ErrorKind::kUsage, "{} needs Intel PT{}",
                spec.snapshot     ? "--snapshot"
                : spec.aux_sample ? "--aux-sample"
                                  : "--aux-size",
                host.catalog.pmus.Find(kIntelPt) != nullptr
                    ? ".\nAdd -e intel_pt//u."
                    : ", which this host lacks.\n'auxreel doctor' says why.");
  }
  AUXREEL_ASSIGN(const std::span members, MoveAuxGroupFirst(events, spec.aux_sample.has_value()));
  for (const EventConfig& event : std::span(events).subspan(traces ? 1 + members.size() : 0)) {
    if (!NeedsAuxLeader(event)) continue;
    return Fail(ErrorKind::kUsage,
                "'{0}' acts on a trace, so it must be in the group of one.\nWrite -e "
                "'{{intel_pt//u,{0}}}'.",
                event.name);
  }
  if (!traces) return {};
  plan.overwrite_aux = spec.snapshot;
  AUXREEL_TRY(SetUpAuxSamples(spec, members, plan));
  DescribeTrace(spec, host, plan);
  return {};
}

}  // namespace auxreel

#include <algorithm>
#include <bit>

#include "kernel-iface/capture/host.h"
#include "kernel-iface/capture/plan.h"
#include "recorder/flight/flight_recorder.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kBusyBytesPerMicrosecond = 800;  // Of trace, from the busiest programs.
constexpr std::uint64_t kUsualRing = std::uint64_t{4} << 20;

constexpr std::int64_t kSamplesInThreshold = 4;
constexpr std::int64_t kMinFrequency = 999;
constexpr std::int64_t kMaxFrequency = 10'000;

// Bytes of stack in a sample. The ring gives each all of this, so frequent ones get less.
constexpr int kLongStack = 16 << 10;
constexpr int kShortStack = 8 << 10;

// A ring holds a slow call and as much again before it, if a copy of all rings fits in the queue.
void SizeRings(const FlightOptions& options, const Host& host, std::size_t queue_bytes,
               CaptureSpec& spec) {
  std::uint64_t wanted = 0;
  for (const Condition& condition : options.when) {
    if (condition.kind != Condition::Kind::kSlowCall) continue;
    const auto microseconds = static_cast<std::uint64_t>(condition.threshold / 1us);
    wanted = std::max(wanted, std::bit_ceil(2 * microseconds * kBusyBytesPerMicrosecond));
  }
  const std::uint64_t most = std::min(queue_bytes, host.rights.lockable() / 2);
  wanted = std::min(wanted, std::bit_floor(most / host.online_cpus.size()));
  if (!spec.aux_size && wanted > kUsualRing) spec.aux_size = wanted;
}

void AddSampling(const FlightOptions& options, bool sees_kernel, bool task_target,
                 CaptureSpec& spec) {
  std::int64_t frequency = kMinFrequency;
  for (const Condition& condition : options.when) {
    if (condition.kind != Condition::Kind::kSlowCall) continue;
    frequency =
        std::clamp(kSamplesInThreshold * 1s / condition.threshold, frequency, kMaxFrequency);
  }
  // Most programs have no frame pointers, but copies of a whole host's stacks would be too much.
  const auto chains = [&](int stack_bytes) -> std::string {
    if (!spec.call_graph.empty()) return "";
    return task_target ? fmt::format("call-graph=dwarf,stack-size={},", stack_bytes)
                       : "call-graph=fp,";
  };
  const int stack = frequency <= 2 * kMinFrequency ? kLongStack : kShortStack;
  // In Go it tells which goroutine a sample is of. A copy of the stack comes with all registers.
  if (spec.user_regs.empty() && options.LongestThreshold().count() > 0) spec.user_regs = "r14";
  const std::string rate = spec.frequency || spec.period ? "" : fmt::format("freq={},", frequency);
  spec.events = {{fmt::format("cpu-clock/{}{}name=cpu-clock/", rate, chains(stack))}};
  if (!sees_kernel) return;
  // Where each thread was when it stopped running.
  spec.events.push_back(
      {fmt::format("context-switches/period=1,{}name=context-switches/", chains(kShortStack))});
}

}  // namespace

Result<CaptureSpec> FlightSpec(CaptureSpec spec, const FlightOptions& options,
                               const KernelSourceOptions& kernel) {
  if (spec.aux_sample) {
    return Fail(ErrorKind::kUsage, "a flight recorder takes snapshots.\nLeave out --aux-sample.");
  }
  if (options.TimesEveryCall()) {
    spec.events = {{"dummy:u"}};  // The side-band records tell where probes are needed.
    return spec;
  }
  const Host host = Host::Probe();
  const bool task_target = TargetsTasks(spec);
  CaptureSpec plain = spec;
  plain.sched = plain.power = plain.io = false;
  AUXREEL_ASSIGN(const auto pt, PlannedPtUse(plain, kernel));
  if (pt) {
    if (spec.events.empty()) spec.events = {{"intel_pt//u"}};
    spec.snapshot = true;
    SizeRings(options, host, kernel.queue_bytes, spec);
  } else if (spec.events.empty()) {
    spec.aux_size.reset();  // It is for hosts that have PT.
    AddSampling(options, host.rights.kernel() && !kernel.user_only, task_target, spec);
  }
  spec.sched |= task_target || host.catalog.tracefs.has_value();
  return spec;
}

}  // namespace auxreel

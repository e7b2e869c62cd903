#include "daemon/recording/load.h"

#include <algorithm>

#include "recorder/flight/trigger_listener.h"

namespace auxreel {
namespace {

// Trace is shed when what is queued would take longer than this to decode.
constexpr double kMaxLagSeconds = 0.5;

// Less than this says more of a batch's fixed cost than of the decoder's speed.
constexpr std::uint64_t kMeasurableBytes = 16 << 10;

// Of the most that it may be behind.
double LagOf(const Circumstances& now) {
  if (now.kind != SourceKind::kKernel) return 0;
  const auto queued = static_cast<double>(now.source.queued_bytes);
  return std::max(2 * queued / static_cast<double>(now.share),
                  queued * now.cost.seconds_a_byte() / kMaxLagSeconds);
}

Backpressure BackpressureOf(const Circumstances& now) {
  using enum Backpressure;
  const std::optional<TriggerStatus>& triggers = now.source.triggers;
  if (now.overdue || (now.kind == SourceKind::kKernel && !triggers)) return kNone;
  if (now.stopping) return kLittle;
  if (now.kind != SourceKind::kKernel) return kAny;
  // A flight recorder's window comes all at once, and then little for a long time. It can wait
  // for subscribers, but not at the cost of the next snapshot.
  const std::uint64_t unwritten =
      triggers->fired - triggers->snapshots - triggers->suppressed - triggers->failed;
  if (unwritten >= TriggerListener::kMaxWaiting / 2 || WaitingBytes(now.source) > now.share / 2) {
    return kNone;
  }
  return unwritten > 0 ? kLittle : kAny;
}

}  // namespace

void DecodingCost::Note(std::uint64_t trace_bytes, std::chrono::duration<double> taken) {
  if (trace_bytes < kMeasurableBytes) return;
  std::shift_left(latest_.begin(), latest_.end(), 1);
  latest_.back() = taken.count() / static_cast<double>(trace_bytes);
}

double DecodingCost::seconds_a_byte() const { return std::ranges::min(latest_); }

std::uint64_t WaitingBytes(const SourceStatus& source) {
  return source.bytes.in - source.bytes.out - source.bytes.dropped;
}

call::Load ChooseLoad(const Circumstances& now) {
  const Pressure& pressure = now.pressure;
  call::Load load{.strained = LagOf(now) > 0.5 || pressure.cpu_is_near,
                  .backpressure = BackpressureOf(now)};
  if (now.kind == SourceKind::kReplay) {
    load.strained = false;
    load.rest = pressure.cpu_is_over;
  } else {
    load.shed_trace = LagOf(now) > 1 || pressure.cpu_is_over || pressure.memory_is_short;
    load.shed_samples = now.member && pressure.cpu_is_over;
  }
  return load;
}

}  // namespace auxreel

#include "decoder/analysis/sched_events.h"

#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

// From prev_state, as the kernel's __trace_sched_switch_state() gives it.
SchedSwitch::Reason ReasonOf(std::int64_t state) {
  using enum SchedSwitch::Reason;
  constexpr std::int64_t kNotRunnable = 0xff;  // The bits above say that it was preempted.
  constexpr std::int64_t kDiskSleep = 0x02;
  constexpr std::int64_t kDeadOrZombie = 0x30;
  constexpr std::int64_t kNoLoad = 0x400;  // With kDiskSleep: an idle kernel thread.
  if ((state & kNotRunnable) == 0) return kPreempted;
  if ((state & kDeadOrZombie) != 0) return kDead;
  return (state & (kDiskSleep | kNoLoad)) == kDiskSleep ? kUninterruptible : kSleeping;
}

}  // namespace

void SchedEvents::OnSession(const Session& session) {
  if (tracing_data_size_ != session.tracing_data.size()) {
    tracing_data_size_ = session.tracing_data.size();
    tracepoints_ = Tracepoints(session.tracing_data);
  }
  events_.clear();
  for (const EventInfo& event : session.events) {
    const Tracepoint* tracepoint = tracepoints_.Find(event.attr);
    EventFields& fields = events_.emplace_back(tracepoint);
    if (tracepoint == nullptr) continue;
    if (tracepoint->name().starts_with("sched:sched_wak")) {
      fields.woken = {tracepoint->Field("pid"), tracepoint->Field("comm")};
      fields.flags = tracepoint->Field("common_flags");
      has_sched_wakeup_ |= tracepoint->name() == "sched:sched_wakeup";
    } else if (tracepoint->name() == "sched:sched_switch") {
      fields.previous = {tracepoint->Field("prev_pid"), tracepoint->Field("prev_comm")};
      fields.state = tracepoint->Field("prev_state");
      if (fields.previous.pid == nullptr || fields.state == nullptr) continue;
      fields.next = {tracepoint->Field("next_pid"), tracepoint->Field("next_comm")};
    }
  }
}

SchedTask SchedEvents::TaskFields::Read(ByteSpan raw) const {
  return {static_cast<std::int32_t>(pid->Number(raw).value_or(-1)),
          comm != nullptr ? comm->Text(raw) : std::nullopt};
}

std::optional<SchedSwitch> SchedEvents::SwitchOf(const SampleEvent& event) const {
  if (!IsSwitch(event.event) || IsGuestMode(event.sample.misc)) return std::nullopt;
  const EventFields& fields = events_[event.event];
  const ByteSpan raw = event.sample.raw;
  return SchedSwitch{fields.previous.Read(raw), fields.next.Read(raw),
                     ReasonOf(fields.state->Number(raw).value_or(0))};
}

std::optional<SchedWakeup> SchedEvents::WakeupOf(const SampleEvent& event) const {
  constexpr std::int64_t kInInterrupt = 0x08 | 0x10;  // TRACE_FLAG_HARDIRQ, TRACE_FLAG_SOFTIRQ.
  if (!IsWakeup(event.event) || IsGuestMode(event.sample.misc)) return std::nullopt;
  const EventFields& fields = events_[event.event];
  const ByteSpan raw = event.sample.raw;
  const std::int64_t flags = fields.flags != nullptr ? fields.flags->Number(raw).value_or(0) : 0;
  return SchedWakeup{fields.woken.Read(raw), (flags & kInInterrupt) != 0,
                     has_sched_wakeup_ && fields.tracepoint->name() == "sched:sched_waking"};
}

}  // namespace auxreel

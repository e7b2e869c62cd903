#include "daemon/server/status.h"

#include <algorithm>
#include <array>

namespace auxreel {
namespace {

constexpr std::array<std::string_view, 3> kOrigins{"config", "started", "private"};
constexpr std::array<std::string_view, 3> kSources{"kernel", "emulator", "replay"};

std::string_view StateOf(const Entry& entry, const RecordingState& run) {
  if (entry.run && !run.ending) {
    return run.stopping ? "stopping" : run.begun ? "running" : "starting";
  }
  if (entry.stopped) return "stopped";
  if (!entry.refusal.empty()) return "failed";
  if (run.ending && run.ending->outcome != Ending::Outcome::kDone) return "failed";
  return entry.config.on_subscribe ? "waiting" : "ended";
}

std::string TargetOf(const RecordingConfig& config) {
  const CaptureSpec& spec = config.spec.capture;
  std::string text;
  const auto add = [&](std::string_view kind, const std::string& name) {
    if (!name.empty()) text += fmt::format("{}{}{}", text.empty() ? "" : ", ", kind, name);
  };
  add("", config.replay);
  add("", spec.command.empty() ? "" : spec.command[0]);
  for (const std::int32_t pid : spec.pids) add("pid ", std::to_string(pid));
  for (const std::int32_t tid : spec.tids) add("tid ", std::to_string(tid));
  add("unit ", spec.unit);
  add("cgroup ", spec.cgroup);
  add("CPU ", spec.cpus);
  add("", spec.all_cpus ? "all CPUs" : "");
  return text;
}

Value Stage(std::string_view unit, const StageCounts& counts) {
  return Value::Object()
      .Set("unit", Value::Text(unit))
      .Set("in", Value::Number(counts.in))
      .Set("out", Value::Number(counts.out))
      .Set("dropped", Value::Number(counts.dropped));
}

Value SubscribersOf(const RecordingState& run) {
  Value list = Value::List();
  const std::vector<SubscriberCounts>& all = run.counts.subscribers;
  for (const Subscription& subscriber : run.subscribers) {
    const auto found =
        std::ranges::find(all, subscriber.outbox->client(), &SubscriberCounts::client);
    const SubscriberCounts counts = found != all.end() ? *found : SubscriberCounts();
    list.items.push_back(Value::Object()
                             .Set("uid", Value::Number(subscriber.uid))
                             .Set("format", Value::Text(NameOf(subscriber.stream.output.format)))
                             .Set("queued_bytes", Value::Number(subscriber.outbox->bytes()))
                             .Set("samples", Value::Number(counts.samples))
                             .Set("lost", Value::Number(counts.lost)));
  }
  return list;
}

}  // namespace

Value DescribeEntry(const Entry& entry, const RecordingTable& table) {
  const RecordingState none;
  const RecordingState& run = entry.run ? *entry.run : none;
  const message::Counts& counts = run.counts;
  const LossLedger& losses = counts.losses;
  Value item = Value::Object();
  item.Set("name", Value::Text(entry.config.name))
      .Set("state", Value::Text(StateOf(entry, run)))
      .Set("origin", Value::Text(kOrigins[static_cast<std::size_t>(entry.origin)]))
      .Set("source", Value::Text(kSources[static_cast<std::size_t>(KindOf(entry.config))]))
      .Set("target", Value::Text(TargetOf(entry.config)))
      .Set("emulated", Value::Bool(counts.emulated || entry.config.spec.emulate));
  if (entry.ownership.owner) item.Set("owner", Value::Number(*entry.ownership.owner));
  if (counts.worker != 0 && !run.ending) {
    item.Set("worker_pid", Value::Number(static_cast<std::uint64_t>(counts.worker)))
        .Set("memory_bytes", Value::Number(counts.memory));
  }
  if (const std::string reason = entry.Reason(); !reason.empty()) {
    item.Set("reason", Value::Text(reason));
  }
  if (entry.retry_at) {
    const auto wait =
        std::chrono::ceil<std::chrono::seconds>(*entry.retry_at - RecordingTable::Clock::now());
    item.Set("retry_in_seconds", Value::Number(std::max<std::int64_t>(wait.count(), 0)));
  }
  if (const auto sharers = table.SharersOf(run); !sharers.empty()) {
    item.Set("shares_with", Value::Texts(sharers));
  }

  if (const auto& triggers = counts.triggers) {
    item.Set("armed", Value::Bool(triggers->armed && !run.ending))
        .Set("triggers", Value::Object()
                             .Set("fired", Value::Number(triggers->fired))
                             .Set("snapshots", Value::Number(triggers->snapshots))
                             .Set("suppressed", Value::Number(triggers->suppressed))
                             .Set("failed", Value::Number(triggers->failed))
                             .Set("incomplete", Value::Number(triggers->incomplete))
                             .Set("untimed", Value::Number(triggers->untimed)));
  }

  const std::uint64_t shed = std::min(losses.dropped_trace_bytes, losses.trace_bytes);
  Value stages = Value::Object();
  stages.Set("drain", Stage("bytes", counts.drain))
      .Set("decode", Stage("bytes", {losses.trace_bytes, losses.trace_bytes - shed, shed}))
      .Set("deliver", Stage("samples", counts.deliver));
  if (entry.config.rotation) stages.Set("files", Stage("samples", counts.files));
  if (entry.config.spec.history.interval)
    stages.Set("profiles", Stage("intervals", counts.profiles));
  Value gaps = Value::Object();
  for (std::size_t cause = 0; cause < kGapCauseNames.size(); ++cause) {
    if (static_cast<GapCause>(cause) == GapCause::kSlowClient) continue;  // Each subscriber's own.
    gaps.Set(kGapCauseNames[cause], Value::Number(losses.gaps[cause]));
  }
  for (const auto& [key, member] : kLossCounts) item.Set(key, Value::Number(losses.*member));
  return item.Set("samples", Value::Number(losses.samples))
      .Set("gaps", std::move(gaps))
      .Set("stages", std::move(stages))
      .Set("subscribers", SubscribersOf(run));
}

}  // namespace auxreel

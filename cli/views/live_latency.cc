#include "cli/views/live_latency.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/escape.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/signals.h"
#include "recorder/run.h"

namespace auxreel {
namespace {

Failure NoTimedCall(const Latencies& latencies) {
  const std::string name = TerminalText(latencies.function);
  if (latencies.incomplete == 0) {
    return Fail(
        "{} was not called while the probes were in place.\n"
        "Give it longer, or see with 'auxreel top' which functions run.",
        name);
  }
  return Fail(
      "no call of {} was seen from start to end, and {} began too early or did not return.\n"
      "Give it longer, or name a function that it calls.",
      name, FormatCount(latencies.incomplete));
}

std::jthread StopAfter(Source& source, std::chrono::nanoseconds duration) {
  return std::jthread([&source, duration](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
    if (!stop.stop_requested()) source.Stop();
  });
}

}  // namespace

Result<LiveLatencies> TimeEveryCall(CaptureSpec target, const std::string& subject) {
  if (target.tids.size() > kMaxTimedThreads) {
    return Fail(ErrorKind::kUsage,
                "at most {} threads can be timed apart.\nName their process with -p.",
                int{kMaxTimedThreads});
  }
  AUXREEL_ASSIGN(const Condition timed, ParseTimedSubject(subject));
  Latencies latencies{.function = timed.Subject(), .probed = true};
  // The source would count it from before the probes are in place, which takes a while.
  const auto duration = std::exchange(target.duration, std::nullopt);
  AUXREEL_ASSIGN(Input input, OpenLiveInput({.capture = target, .flight = {.when = {timed}}}));
  latencies.coverage.first = MonotonicNow();
  {
    const SignalWatcher watcher({.stop = [&input] { input.source->Stop(); }});
    const std::jthread timer = duration ? StopAfter(*input.source, *duration) : std::jthread();
    AUXREEL_TRY(Run(input, {.notice = Notice}).Pump());
  }
  latencies.coverage.last = MonotonicNow();

  const TriggerProbes::Durations durations = input.triggers->ReadDurations();
  for (const DurationBucket& bucket : durations.buckets) {
    latencies.durations.AddBucket(bucket.largest, bucket.count);
  }
  latencies.durations.SetExact(durations.sum, durations.min);
  latencies.spent[Activity::kUntraced] = durations.sum;
  const SourceStatus status = input.Status();
  latencies.incomplete = status.triggers->untimed;
  if (latencies.durations.count() == 0) return NoTimedCall(latencies);

  latencies.coverage.notes = input.triggers->doubts();
  latencies.coverage.notes.emplace_back(
      "Timed by uprobes: each time includes some of their cost, and callees are not seen.");
  return LiveLatencies{std::move(latencies), status.exit_status.value_or(0)};
}

}  // namespace auxreel

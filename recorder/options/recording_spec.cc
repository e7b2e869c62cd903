#include "recorder/options/recording_spec.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

constexpr unsigned kDefaultMaxJobs = 8;

unsigned DefaultJobs() {
  cpu_set_t cpus;  // Too small only on a host with over 1024 of them.
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return kDefaultMaxJobs;
  return std::min(static_cast<unsigned>(CPU_COUNT(&cpus)), kDefaultMaxJobs);
}

}  // namespace

void AppendNames(std::string_view list, std::vector<std::string>& names) {
  int depth = 0;
  names.emplace_back();
  for (const char letter : list) {
    if (letter == '(' || letter == '<') ++depth;
    if (letter == ')' || letter == '>') --depth;
    if (letter == ',' && depth == 0) {
      names.emplace_back();
    } else {
      names.back() += letter;
    }
  }
}

bool RecordingSpec::HasTarget() const {
  return !capture.command.empty() || !capture.pids.empty() || !capture.tids.empty() ||
         capture.all_cpus || !capture.cpus.empty() || !capture.cgroup.empty() ||
         !capture.unit.empty();
}

bool RecordingSpec::HasWhat() const {
  RecordingSpec rest = *this;
  rest.SelectInstead();
  return rest.capture != CaptureSpec{} || duty || emulate || !flight.when.empty();
}

Result<> RecordingSpec::CheckHistory() const {
  if (!history.interval) {
    if (!history.retain && history.labels.empty() && history.cost.empty() && !history.max_bytes)
      return {};
    const char* given = history.retain            ? "retain"
                        : !history.labels.empty() ? "labels"
                        : !history.cost.empty()   ? "cost"
                                                  : "max_disk";
    return Fail(ErrorKind::kUsage,
                "`{}` is for kept profiles.\nAdd `profile` with an interval, such as 10s.", given);
  }
  if (!flight.when.empty() || capture.snapshot) {
    return Fail(
        ErrorKind::kUsage,
        "`profile` needs all the events, and with `when` or `snapshot` most are overwritten.\n"
        "Keep the profiles in a recording of their own.");
  }
  if (history.retain && *history.retain < *history.interval) {
    return Fail(ErrorKind::kUsage,
                "`retain` is shorter than the interval of `profile`.\nRaise it.");
  }
  return {};
}

void RecordingSpec::SelectInstead() {
  for (const CaptureSpec::Event& event : std::exchange(capture.events, {})) {
    AppendNames(event.text, filter.events);
  }
  for (const std::int32_t pid : std::exchange(capture.pids, {})) filter.pids.push_back(pid);
  for (const std::int32_t tid : std::exchange(capture.tids, {})) filter.tids.push_back(tid);
}

Result<DecodeOptions> RecordingSpec::ToDecodeOptions(std::string_view default_letters) const {
  DecodeOptions result;
  AUXREEL_ASSIGN(result.itrace, ParseItrace(decode.itrace ? *decode.itrace : default_letters));
  result.jobs = decode.jobs.value_or(DefaultJobs());
  result.ipc = output.ipc;
  result.bare = result.resume_early = bare.raw;
  return result;
}

}  // namespace auxreel

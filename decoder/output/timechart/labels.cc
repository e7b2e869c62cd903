#include <cstring>

#include "decoder/output/timechart/formats.h"
#include "decoder/output/views/formats.h"

namespace auxreel::timechart {
namespace {

std::string Size(double bytes) { return FormatSize(static_cast<std::uint64_t>(bytes)); }

std::string ErrorName(int error) {
  const char* name = strerrorname_np(error);
  return name != nullptr ? name : fmt::format("error {}", error);
}

std::string Frequency(const Segment& segment) {
  const double khz = Khz(segment);
  return khz >= 1e6 ? fmt::format("{:.2f} GHz", khz / 1e6) : fmt::format("{:.0f} MHz", khz / 1e3);
}

// "running 2 ms, waiting 10 µs"
std::string Shares(const Segment& segment) {
  std::string text;
  for (std::size_t i = 0; i < kPaintCount; ++i) {
    if (segment.time_by_paint[i] == 0) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", NameOf(static_cast<Paint>(i)),
                        FormatNanoseconds(static_cast<std::uint64_t>(segment.time_by_paint[i])));
  }
  return text;
}

std::string DescribeState(const Segment& segment) {
  const std::string duration = FormatNanoseconds(segment.duration());
  if (segment.paint == Paint::kWaiting) return fmt::format("waiting {} for a CPU", duration);
  if (segment.paint != Paint::kRunning || segment.subject < 0) return Shares(segment);
  return fmt::format("running {} on CPU {}", duration, segment.subject);
}

std::string DescribeIo(const Segment& segment) {
  std::string text = segment.count > 1 ? fmt::format("{} calls: ", segment.count) : "";
  text += Shares(segment);
  if (!segment.mixed && segment.error != 0) text += ", " + ErrorName(segment.error);
  if (segment.amount > 0) text += ", " + Size(segment.amount);
  if (!segment.mixed && segment.subject >= 0) text += fmt::format(", fd {}", segment.subject);
  return text;
}

std::string DescribeWakeup(const Chart& chart, const Segment& segment) {
  return fmt::format("woken{} by {}{}",
                     segment.count > 1 ? fmt::format(" {} times", segment.count) : "",
                     segment.subject < 0 ? "an interrupt" : TaskName(chart, segment.subject),
                     segment.mixed ? " and others" : "");
}

std::string Describe(const Chart& chart, LaneKind lane, const Segment& segment) {
  if (lane == LaneKind::kIo) return DescribeIo(segment);
  if (lane == LaneKind::kWakeups) return DescribeWakeup(chart, segment);
  if (lane == LaneKind::kGaps) return fmt::format("{:.0f} records lost", segment.amount);
  if (lane == LaneKind::kFrequency) {
    return fmt::format("{}{} for {}", segment.mixed ? "on average " : "", Frequency(segment),
                       FormatNanoseconds(segment.duration()));
  }
  const std::string subject = segment.mixed ? "" : ShortLabel(chart, lane, segment) + ": ";
  if (segment.count == 1) {
    if (lane == LaneKind::kStates) return DescribeState(segment);
    if (lane == LaneKind::kCStates) return subject + Shares(segment);
    return TaskName(chart, segment.subject) + ": " + Shares(segment);
  }
  return fmt::format("{}{} in {} intervals", lane == LaneKind::kStates ? "" : subject,
                     Shares(segment), segment.count);
}

}  // namespace

std::string_view NameOf(Paint paint) {
  constexpr std::array<std::string_view, kPaintCount> kNames{
      "running",      "waiting",   "blocked", "sleeping", "idle", "deeper idle",
      "deepest idle", "frequency", "read",    "write",    "sync", "receive",
      "send",         "poll",      "error",   "wake-up",  "lost"};
  return kNames[static_cast<std::size_t>(paint)];
}

double Khz(const Segment& segment) {
  const double time = segment.time_by_paint[static_cast<std::size_t>(Paint::kFrequency)];
  return segment.mixed && time > 0 ? segment.amount / time : segment.subject;
}

std::string TaskName(const Chart& chart, std::int32_t tid) {
  const auto task = chart.tasks.find(tid);
  if (task == chart.tasks.end() || task->second.comm.empty()) return fmt::format("task {}", tid);
  return fmt::format("{} {}", task->second.comm, tid);
}

std::string ShortLabel(const Chart& chart, LaneKind lane, const Segment& segment) {
  if (lane == LaneKind::kFrequency) return Frequency(segment);
  if (segment.mixed) return {};
  switch (lane) {
    case LaneKind::kCpuTasks:
      return chart.tasks.at(segment.subject).comm;
    case LaneKind::kCStates:
      return fmt::format("C{}", segment.subject);
    case LaneKind::kStates:
      if (segment.paint == Paint::kSleeping) return {};
      if (segment.paint != Paint::kRunning) return FormatNanoseconds(segment.duration());
      return segment.subject < 0 ? "" : fmt::format("CPU {}", segment.subject);
    case LaneKind::kIo:
      return segment.error != 0 ? ErrorName(segment.error) : "";
    default:
      return {};
  }
}

std::string Tooltip(const Chart& chart, LaneKind lane, const Segment& segment) {
  return fmt::format("{}, at {:.6f} s", Describe(chart, lane, segment),
                     static_cast<double>(chart.coverage.Offset(segment.from)) / 1e9);
}

std::string Tooltip(const Task& task) {
  std::string text = task.pid >= 0 ? fmt::format("process {}\n", task.pid) : "";
  if (!task.states.empty()) {
    for (const Paint state :
         {Paint::kRunning, Paint::kWaiting, Paint::kBlocked, Paint::kSleeping}) {
      text += fmt::format("{} {}\n", NameOf(state), FormatNanoseconds(task.Time(state)));
    }
    text += fmt::format("{} switches\n", FormatCount(task.switches));
  }
  for (const auto& [call, totals] : task.io_totals) {
    text += fmt::format("{}: {} calls, {}, {} errors\n", NameOf(call), FormatCount(totals.calls),
                        FormatSize(totals.bytes), FormatCount(totals.errors));
  }
  return text;
}

}  // namespace auxreel::timechart

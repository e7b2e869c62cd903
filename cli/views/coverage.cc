#include "cli/views/coverage.h"

#include <chrono>

#include <fmt/core.h>

#include "base/units.h"

namespace auxreel {
namespace {

std::string DescribeTrace(const TraceCoverage& trace) {
  const std::uint64_t traced = trace.spent[Activity::kRunning];
  if (trace.timeless) {
    return fmt::format("The trace has no times, so costs are instructions: {} in all.",
                       FormatCount(traced));
  }
  const std::uint64_t whole = trace.spent.sum() + trace.lost;
  std::string text =
      fmt::format("The trace covers {} ({:.1f}%) of its threads' {}", FormatNanoseconds(traced),
                  Percent(traced, whole), FormatNanoseconds(whole));
  const char* separator = "; ";
  const auto add = [&](std::uint64_t part, std::string_view name) {
    if (part == 0) return;
    text += fmt::format("{}{:.1f}% {}", separator, Percent(part, whole), name);
    separator = ", ";
  };
  for (const Activity activity : kActivities) {
    if (activity != Activity::kRunning) add(trace.spent[activity], NameOf(activity));
  }
  add(trace.lost, "in gaps");
  return text + '.';
}

}  // namespace

std::string FormatNanoseconds(std::uint64_t ns) {
  return FormatDuration(std::chrono::nanoseconds(ns));
}

std::string FormatCost(std::uint64_t cost, CostUnit unit) {
  return unit == CostUnit::kNanoseconds ? FormatNanoseconds(cost) : FormatCount(cost);
}

double Percent(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

std::vector<std::string> Coverage::Sentences() const {
  std::vector<std::string> sentences;
  if (trace.branches > 0) sentences.push_back(DescribeTrace(trace));
  if (snapshot && !trace.timeless) {
    for (const auto& [cpu, part] : trace.cpus) {
      sentences.push_back(fmt::format("CPU {} has trace from {} to {}.", cpu,
                                      FormatNanoseconds(Offset(part.first)),
                                      FormatNanoseconds(Offset(part.last))));
    }
  }
  Summary shown = summary;
  shown.samples = samples;
  const std::string branches =
      trace.branches > 0 ? FormatCount(trace.branches) + " branches, " : std::string();
  sentences.push_back(fmt::format("{} recorded: {}{}.", FormatNanoseconds(Offset(last)), branches,
                                  DescribeSummary(shown)));
  if (emulated) sentences.emplace_back("Emulated: the calls are exact, the times are simulated.");
  return sentences;
}

void WriteSpent(JsonWriter& json, const Spent& spent) {
  for (const Activity activity : kActivities) {
    json.Number(fmt::format("{}_ns", NameOf(activity)), spent[activity]);
  }
}

void Coverage::Write(JsonWriter& json) const {
  json.OpenGroup("coverage");
  json.Time("first", first);
  json.Time("last", last);
  json.Flag("emulated", emulated);
  json.Number("samples", samples);
  if (trace.branches > 0) {
    json.Number("branches", trace.branches);
    json.Flag("timeless", trace.timeless);
    WriteSpent(json, trace.spent);
    json.Number("lost_ns", trace.lost);
    json.OpenList("cpus");
    for (const auto& [cpu, part] : trace.cpus) {
      json.OpenGroup("");
      json.Signed("cpu", cpu);
      json.Time("first", part.first);
      json.Time("last", part.last);
      json.Number("traced_ns", part.traced);
      json.Close();
    }
    json.Close();
  }
  json.OpenGroup("gaps");
  for (std::size_t cause = 0; cause < summary.gaps.size(); ++cause) {
    if (summary.gaps[cause] > 0) json.Number(kGapCauseNames[cause], summary.gaps[cause]);
  }
  json.Close();
  json.Number("lost_records", summary.lost_records);
  json.Number("dropped_trace_bytes", summary.dropped_trace_bytes);
  json.Close();
}

}  // namespace auxreel

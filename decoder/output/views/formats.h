// Prints the results of decoder/analysis/views. Any thread may call these.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/units.h"
#include "decoder/analysis/views/call_times.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/analysis/views/timeline.h"
#include "decoder/output/chunk_writer.h"
#include "decoder/output/json_writer.h"

namespace auxreel {

inline std::string FormatNanoseconds(std::uint64_t ns) {
  return FormatDuration(std::chrono::nanoseconds(ns));
}
inline std::string FormatCost(std::uint64_t cost, CostUnit unit) {
  return unit == CostUnit::kNanoseconds ? FormatNanoseconds(cost) : FormatCount(cost);
}
inline double Percent(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

// What is covered, what was lost, and then where the view may differ from the truth.
std::vector<std::string> Sentences(const Coverage& coverage);

// As the member "coverage", and as members such as "running_ns".
void WriteCoverage(JsonWriter& json, const Coverage& coverage, std::string_view name = "coverage");
void WriteSpent(JsonWriter& json, const Spent& spent);

// As the members "start" and "end", in nanoseconds since 1970.
void WriteDates(JsonWriter& json, const DateSpan& dates);

// One line: an object with the members that `write` gives, and then "coverage".
std::string JsonDocument(const Coverage& coverage, const std::function<void(JsonWriter&)>& write);

std::string LatencyText(const Latencies& latencies);
std::string LatencyJson(const Latencies& latencies);

// `file` is for the command that the text suggests.
std::string ExplanationText(const Explanation& explanation, const std::string& file);
std::string ExplanationJson(const Explanation& explanation);

struct ReportOptions {
  bool tree = false;
  bool children = true;  // Otherwise there are no totals.
  CostOrder order = CostOrder::kSelf;
  std::size_t limit = SIZE_MAX;                    // Of rows for each event.
  double min_percent = 0;                          // Of the total.
  std::function<void(JsonWriter&)> first_members;  // Of the JSON object, if any.
};

// The lines of the table that `report` and `top` share, safe for a terminal.
std::string TableTitle(const Profile& profile);
std::string TableHeading(const Profile& profile, bool children = true);
std::string TableRow(const Profile& profile, const RoutineCost& cost, std::size_t indent = 0,
                     bool children = true);

void WriteReportText(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);
void WriteReportJson(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);

// "comm;outer;inner WEIGHT", a line for each path.
Result<> WriteFolded(const Profile& profile, ByteSink& sink);

struct FlameGraphOptions {
  struct Paint {
    std::string colour;
    std::string tip;  // Shown below the name, with the pointer on the frame. It is not escaped.
  };

  std::string title;
  std::vector<std::string> notes;
  double min_percent = 0.01;  // Frames with less of the total are left out.

  // If given, it decides for each node; and for null, which is the frame that holds them all.
  std::function<Paint(const Profile::Node*)> paint;
};

// An SVG picture with a script for zoom and search.
Result<> WriteFlameGraph(const Profile& profile, FlameGraphOptions options, ByteSink& sink);

// Writes a Perfetto trace, on the thread of the Analysis. Traces of different `sequence`, one after
// another, are one trace.
std::unique_ptr<TimelineSink> MakePerfettoWriter(ByteSink& sink, std::uint32_t sequence = 1);

}  // namespace auxreel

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
void WriteCoverage(JsonWriter& json, const Coverage& coverage);
void WriteSpent(JsonWriter& json, const Spent& spent);

// One line: an object with the members that `write` gives, and then "coverage".
std::string JsonDocument(const Coverage& coverage, const std::function<void(JsonWriter&)>& write);

std::string LatencyText(const Latencies& latencies);
std::string LatencyJson(const Latencies& latencies);

// `file` is for the command that the text suggests.
std::string ExplanationText(const Explanation& explanation, const std::string& file);
std::string ExplanationJson(const Explanation& explanation);

struct ReportOptions {
  bool tree = false;
  CostOrder order = CostOrder::kSelf;
  std::size_t limit = SIZE_MAX;  // Of rows for each event.
  double min_percent = 0;        // Of the total.
};

// The lines of the table that `report` and `top` share, safe for a terminal.
std::string TableTitle(const Profile& profile);
std::string TableHeading(const Profile& profile);
std::string TableRow(const Profile& profile, const RoutineCost& cost, std::size_t indent = 0);

void WriteReportText(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);
void WriteReportJson(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);

// "comm;outer;inner WEIGHT", a line for each path.
Result<> WriteFolded(const Profile& profile, ByteSink& sink);

// An SVG picture with a script for zoom and search. Frames with less of the total are left out.
Result<> WriteFlameGraph(const Profile& profile, const Coverage& coverage, std::string_view title,
                         double min_percent, ByteSink& sink);

// profile.proto, in gzip. It has every weight, and names `weight` as the one to show.
Result<> WritePprof(const Profile& profile, const Coverage& coverage, Weight weight,
                    std::chrono::system_clock::time_point ended, ByteSink& sink);

// Writes a Perfetto trace, on the thread of the Analysis.
std::unique_ptr<TimelineSink> MakePerfettoWriter(ByteSink& sink);

}  // namespace auxreel

#include <fmt/core.h>

#include "base/units.h"
#include "decoder/analysis/call_tree.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

std::string DescribeTrace(const TraceCoverage& trace) {
  const std::uint64_t traced = trace.spent[Activity::kRunning];
  if (trace.timeless) {
    return fmt::format("The trace has no times, so costs are instructions: {} in all.",
                       FormatCount(traced));
  }
  if (trace.times_ignored)
    return fmt::format("Costs are instructions: {} in all.", FormatCount(traced));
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
  if (trace.idle > 0)
    text += fmt::format(". Idle CPUs slept for {}", FormatNanoseconds(trace.idle));
  return text + '.';
}

std::vector<std::string> DescribeMissing(std::span<const DateSpan> missing) {
  constexpr std::size_t kMostListed = 8;
  std::vector<std::string> sentences;
  std::chrono::nanoseconds unlisted{};
  for (const DateSpan& span : missing) {
    if (sentences.size() == kMostListed) {
      unlisted += span.length();
    } else if (span.start == kAllTime.start) {
      sentences.push_back(fmt::format("No data before {}.", FormatDate(span.end)));
    } else {
      sentences.push_back(
          fmt::format("No data from {} ({}).", FormatDates(span), FormatDuration(span.length())));
    }
  }
  if (missing.size() > kMostListed) {
    sentences.push_back(fmt::format("No data for {} more, in {}.", FormatDuration(unlisted),
                                    Counted(missing.size() - kMostListed, "part")));
  }
  return sentences;
}

// Where the view may differ from the truth.
std::vector<std::string> Caveats(const Coverage& coverage) {
  const TraceCoverage& trace = coverage.trace;
  std::vector<std::string> caveats = DescribeMissing(coverage.missing);
  if (trace.branches > 0 && !trace.has_jumps) {
    caveats.emplace_back(
        "The trace has only calls and returns, so tail calls show late or not at all; --itrace=be "
        "has them.");
  }
  if (trace.doubts.tail_calls > 0) {
    caveats.push_back(fmt::format("Long chains of tail calls are shortened, by {} in all.",
                                  Counted(trace.doubts.tail_calls, "caller")));
  }
  if (trace.doubts.guesses > 0) {
    caveats.push_back(fmt::format(
        "The stack is a guess after {}: several fibers, or several calls of a recursion, fit.",
        Counted(trace.doubts.guesses, "jump")));
  }
  if (trace.doubts.goroutines > 0) {
    caveats.push_back(fmt::format(
        "Which goroutine resumed is a guess, {}: several waited in the same calls, or the trace "
        "lacks a part in which another may have parked there.",
        Counted(trace.doubts.goroutines, "time")));
  }
  if (coverage.tree_limit) {
    caveats.push_back(fmt::format(
        "Calls deeper than {} or past {} paths are shown under an outer caller. Counts and self "
        "costs are exact; totals may fall short.",
        CallTree::kMaxDepth, FormatCount(CallTree::kMaxNodes)));
  }
  caveats.insert(caveats.end(), coverage.notes.begin(), coverage.notes.end());
  return caveats;
}

}  // namespace

std::vector<std::string> Sentences(const Coverage& coverage) {
  const TraceCoverage& trace = coverage.trace;
  std::vector<std::string> sentences;
  if (coverage.dates) sentences.push_back(fmt::format("From {}.", FormatDates(*coverage.dates)));
  if (trace.branches > 0) sentences.push_back(DescribeTrace(trace));
  if (coverage.snapshot && !trace.timeless) {
    for (const auto& [cpu, part] : trace.cpus) {
      sentences.push_back(fmt::format("CPU {} has trace from {} to {}.", cpu,
                                      FormatNanoseconds(coverage.Offset(part.first)),
                                      FormatNanoseconds(coverage.Offset(part.last))));
    }
  }
  LossLedger shown = coverage.losses;
  shown.samples = coverage.samples;
  const std::string traced = trace.instructions > 0
                                 ? Counted(trace.instructions, "instruction") + ", "
                             : trace.branches > 0 ? FormatCount(trace.branches) + " branches, "
                                                  : std::string();
  const std::uint64_t recorded =
      coverage.dates ? coverage.recorded : coverage.Offset(coverage.last);
  sentences.push_back(fmt::format("{} recorded: {}{}.", FormatNanoseconds(recorded), traced,
                                  DescribeSummary(shown)));
  if (coverage.emulated)
    sentences.emplace_back("Emulated: the calls are exact, the times are simulated.");
  for (std::string& caveat : Caveats(coverage)) sentences.push_back(std::move(caveat));
  return sentences;
}

void WriteSpent(JsonWriter& json, const Spent& spent) {
  for (const Activity activity : kActivities) {
    json.Number(fmt::format("{}_ns", NameOf(activity)), spent[activity]);
  }
}

void WriteDates(JsonWriter& json, const DateSpan& dates) {
  json.Word("start", std::to_string(dates.start.time_since_epoch().count()));
  json.Word("end", std::to_string(dates.end.time_since_epoch().count()));
}

void WriteCoverage(JsonWriter& json, const Coverage& coverage, std::string_view name) {
  const TraceCoverage& trace = coverage.trace;
  json.OpenGroup(name);
  if (coverage.dates) {
    WriteDates(json, *coverage.dates);
    json.Number("recorded_ns", coverage.recorded);
  }
  if (coverage.dates || !coverage.missing.empty()) {
    json.OpenList("missing");
    for (const DateSpan& span : coverage.missing) {
      json.OpenGroup("");
      WriteDates(json, span);
      json.Close();
    }
    json.Close();
  }
  json.Time("first", coverage.first);
  json.Time("last", coverage.last);
  json.Flag("emulated", coverage.emulated);
  json.Number("samples", coverage.samples);
  if (trace.branches > 0) {
    json.Number("branches", trace.branches);
    if (trace.instructions > 0) json.Number("instructions", trace.instructions);
    json.Flag("timeless", trace.timeless);
  }
  if (trace.branches > 0 && !trace.times_ignored) {
    WriteSpent(json, trace.spent);
    json.Number("lost_ns", trace.lost);
    json.Number("idle_ns", trace.idle);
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
  const LossLedger& losses = coverage.losses;
  json.Number("trace_bytes", losses.trace_bytes);
  json.OpenGroup("gaps");
  for (std::size_t cause = 0; cause < losses.gaps.size(); ++cause) {
    if (losses.gaps[cause] > 0) json.Number(kGapCauseNames[cause], losses.gaps[cause]);
  }
  json.Close();
  for (const LossCount& count : kLossCounts) json.Number(count.key, losses.*count.member);
  json.OpenList("notes");
  for (const std::string& caveat : Caveats(coverage)) json.Text("", caveat);
  json.Close();
  json.Close();
}

std::string JsonDocument(const Coverage& coverage, const std::function<void(JsonWriter&)>& write) {
  OutputBuffer out;
  JsonWriter json(out);
  json.OpenGroup("");
  write(json);
  WriteCoverage(json, coverage);
  json.Close();
  out.Put('\n');
  return std::string(out.text());
}

}  // namespace auxreel

#include "decoder/analysis/coverage.h"

#include <chrono>
#include <set>

#include <fmt/core.h>

#include "base/units.h"
#include "decoder/analysis/call_tree.h"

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
  if (trace.idle > 0)
    text += fmt::format(". Idle CPUs slept for {}", FormatNanoseconds(trace.idle));
  return text + '.';
}

LossLedger WithCutStacks(LossLedger summary, const TraceCoverage& trace) {
  summary.cut_stacks += trace.doubts.cut;
  return summary;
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
  LossLedger shown = WithCutStacks(summary, trace);
  shown.samples = samples;
  const std::string branches =
      trace.branches > 0 ? FormatCount(trace.branches) + " branches, " : std::string();
  sentences.push_back(fmt::format("{} recorded: {}{}.", FormatNanoseconds(Offset(last)), branches,
                                  DescribeSummary(shown)));
  if (emulated) sentences.emplace_back("Emulated: the calls are exact, the times are simulated.");
  for (std::string& doubt : Doubts()) sentences.push_back(std::move(doubt));
  return sentences;
}

Result<> Coverage::CheckDecoded() const {
  if (trace.branches > 0 || summary.trace_bytes == 0) return {};
  return Fail(
      "no branch of the recording's trace is decoded and selected.\n"
      "Check --itrace and the selection; 'auxreel decode --itrace=e' lists what cannot be "
      "decoded.");
}

std::vector<std::string> Coverage::Doubts() const {
  std::vector<std::string> doubts;
  if (trace.branches > 0 && !trace.has_jumps) {
    doubts.emplace_back(
        "The trace has only calls and returns, so tail calls show late or not at all; --itrace=be "
        "has them.");
  }
  if (trace.doubts.tail_calls > 0) {
    doubts.push_back(fmt::format("Long chains of tail calls are shortened, by {} in all.",
                                 Counted(trace.doubts.tail_calls, "caller")));
  }
  if (trace.doubts.guesses > 0) {
    doubts.push_back(fmt::format(
        "The stack is a guess after {}: several fibers, or several calls of a recursion, fit.",
        Counted(trace.doubts.guesses, "jump")));
  }
  if (tree_limit) {
    doubts.push_back(fmt::format(
        "Calls deeper than {} or past {} paths are shown under an outer caller. Counts and self "
        "costs are exact; totals may fall short.",
        CallTree::kMaxDepth, FormatCount(CallTree::kMaxNodes)));
  }
  doubts.insert(doubts.end(), notes.begin(), notes.end());
  return doubts;
}

std::optional<std::string> NoteOnOtherCpus(const Session& session) {
  std::set<std::int32_t> cpus;
  for (const EventInfo& event : session.events) {
    if (event.attr.context_switch == 0 && !event.name.starts_with("sched:sched_switch")) continue;
    for (const EventInstance& instance : event.instances) cpus.insert(instance.cpu);
  }
  if (cpus.empty() || cpus.contains(-1) || cpus.size() >= session.cpus_online) return std::nullopt;
  return fmt::format(
      "Switches are recorded on {} of {} CPUs. A thread that seems off the CPU may run on another.",
      cpus.size(), session.cpus_online);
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
  json.OpenGroup("gaps");
  for (std::size_t cause = 0; cause < summary.gaps.size(); ++cause) {
    if (summary.gaps[cause] > 0) json.Number(kGapCauseNames[cause], summary.gaps[cause]);
  }
  json.Close();
  const LossLedger losses = WithCutStacks(summary, trace);
  for (const LossCount& count : kLossCounts) json.Number(count.key, losses.*count.member);
  json.OpenList("notes");
  for (const std::string& doubt : Doubts()) json.Text("", doubt);
  json.Close();
  json.Close();
}

}  // namespace auxreel

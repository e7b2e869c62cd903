#include "decoder/output/profiles/diff_formats.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

std::string FormatAmount(double amount, const Diff& diff) {
  if (!diff.rates) return FormatCost(static_cast<std::uint64_t>(amount), diff.unit);
  if (diff.unit != CostUnit::kNanoseconds && amount < 100) return fmt::format("{:.3g}/s", amount);
  return FormatCost(static_cast<std::uint64_t>(std::round(amount)), diff.unit) + "/s";
}

std::string FormatDifference(const CostChange& change, const Diff& diff) {
  return (change.difference() < 0 ? "-" : "+") + FormatAmount(std::abs(change.difference()), diff);
}

// "1,000 before, 1,200 after: +200 (+20.0%)"
std::string DescribeChange(const CostChange& change, const Diff& diff) {
  return fmt::format("{} before, {} after: {} ({}){}", FormatAmount(change.before, diff),
                     FormatAmount(change.after, diff), FormatDifference(change, diff),
                     FormatGrowth(change), change.within_noise() ? ", within the noise" : "");
}

std::string DiffTitle(const Diff& diff) {
  const bool instructions = diff.unit == CostUnit::kInstructions;
  return fmt::format("{}: {}", instructions ? "instructions" : TerminalText(diff.event),
                     DescribeChange(diff.total, diff));
}

std::vector<std::string> SentencesOfBoth(const Coverage& before, const Coverage& after) {
  std::vector<std::string> sentences;
  for (const std::string& sentence : Sentences(before)) sentences.push_back("Old: " + sentence);
  for (const std::string& sentence : Sentences(after)) sentences.push_back("New: " + sentence);
  return sentences;
}

void WriteChange(JsonWriter& json, const CostChange& change, const Diff& diff) {
  const bool whole = !diff.rates || diff.unit != CostUnit::kEvents;
  json.Start("old").Put(fmt::format("{:.{}f}", change.before, whole ? 0 : 3));
  json.Start("new").Put(fmt::format("{:.{}f}", change.after, whole ? 0 : 3));
  if (diff.sampled) json.Flag("noise", change.within_noise());
}

// The deeper, the more of its larger cost has changed.
std::string ColourOfChange(const CostChange& change) {
  if (change.difference() == 0 || change.within_noise()) return "#e3e5e8";
  const double share = std::abs(change.difference()) / std::max(change.before, change.after);
  return fmt::format("hsl({},85%,{:.0f}%)", change.difference() > 0 ? 4 : 210,
                     92 - 32 * std::sqrt(share));
}

}  // namespace

std::string FormatGrowth(const CostChange& change) {
  if (change.before == 0) return change.after == 0 ? "+0.0%" : "new";
  const double percent = 100 * change.difference() / change.before;
  return std::abs(percent) < 0.1 && percent != 0 ? fmt::format("{:+.1g}%", percent)
                                                 : fmt::format("{:+.1f}%", percent);
}

std::string DiffText(const Diff& diff, const Coverage& before, const Coverage& after,
                     std::size_t limit) {
  std::string text;
  for (const std::string& sentence : SentencesOfBoth(before, after)) text += "# " + sentence + '\n';
  text += fmt::format("\n# {}\n", DiffTitle(diff));
  if (diff.functions.empty() || diff.functions.front().own.difference() == 0) {
    return text + "# No function has changed.\n";
  }
  constexpr std::string_view kRow = "{:>15} {:>9} {:>14} {:>14}{}  {}\n";
  text += fmt::format(kRow, "change", "change%", "old", "new", diff.sampled ? "      " : "",
                      "function");
  for (const auto& [routine, own] :
       std::span(diff.functions).first(std::min(limit, diff.functions.size()))) {
    if (own.difference() == 0) break;
    std::string name = TerminalText(routine->name);
    if (routine->named()) name += "  (" + TerminalText(routine->dso_name()) + ')';
    const char* mark = own.within_noise() ? " noise" : "      ";
    text += fmt::format(kRow, FormatDifference(own, diff), FormatGrowth(own),
                        FormatAmount(own.before, diff), FormatAmount(own.after, diff),
                        diff.sampled ? mark : "", name);
  }
  return text;
}

std::string DiffJson(const Diff& diff, const Coverage& before, const Coverage& after,
                     std::size_t limit) {
  constexpr std::array<std::string_view, 3> kUnitWords{"ns", "instructions", "events"};
  OutputBuffer out;
  JsonWriter json(out);
  json.OpenGroup("");
  json.Word("unit", fmt::format("{}{}", kUnitWords[static_cast<std::size_t>(diff.unit)],
                                diff.rates ? "/s" : ""));
  WriteChange(json, diff.total, diff);
  json.OpenList("functions");
  for (const auto& [routine, own] :
       std::span(diff.functions).first(std::min(limit, diff.functions.size()))) {
    json.OpenGroup("");
    json.Text("name", routine->name);
    json.Text("dso", routine->dso());
    WriteChange(json, own, diff);
    json.Close();
  }
  json.Close();
  json.Text("event", diff.event);
  WriteCoverage(json, before, "old_coverage");
  WriteCoverage(json, after, "new_coverage");
  json.Close();
  out.Put('\n');
  return std::string(out.text());
}

Result<> WriteDiffFlameGraph(const Diff& diff, const DiffTree& tree, const Coverage& before,
                             const Coverage& after, ByteSink& sink) {
  FlameGraphOptions options{.title = DiffTitle(diff), .notes = SentencesOfBoth(before, after)};
  options.notes.emplace_back(
      "Red grew, blue shrank, and grey is the same or within the noise. A frame's own width is the "
      "larger of its two costs.");
  options.paint = [&](const Profile::Node* node) {
    const CostChange& change =
        node == nullptr ? diff.total
                        : tree.totals[static_cast<std::size_t>(node - tree.shape.nodes.data())];
    return FlameGraphOptions::Paint{ColourOfChange(change), DescribeChange(change, diff)};
  };
  return WriteFlameGraph(tree.shape, std::move(options), sink);
}

}  // namespace auxreel

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "base/escape.h"
#include "base/text.h"
#include "decoder/output/lines/formats.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

constexpr std::size_t kShownWays = 6;
constexpr std::size_t kTabWidth = 8;

std::string SourceLineText(std::string_view line) {
  std::string text;
  for (std::size_t tab = 0; (tab = line.find('\t')) != line.npos; line.remove_prefix(tab + 1)) {
    AppendTerminalText(text, line.substr(0, tab));
    text.append(kTabWidth - text.size() % kTabWidth, ' ');
  }
  AppendTerminalText(text, line);
  return text;
}

std::string DescribeWay(const AnnotatedBranch::Way& way, bool by_line) {
  if (!way.function.empty()) return TerminalText(way.function);
  return by_line && way.line != 0 ? fmt::format("line {}", way.line)
                                  : fmt::format("{:#x}", way.address);
}

std::string DescribeBranch(const AnnotatedBranch& branch, bool by_line) {
  if (branch.kind == AnnotatedBranch::Kind::kConditional) {
    const auto way = [&](std::size_t index) {
      const AnnotatedBranch::Way& to = branch.ways[index];
      const bool placed = by_line && (to.line != 0 || !to.function.empty());
      return FormatCount(to.count) + (placed ? fmt::format(" (to {})", DescribeWay(to, true)) : "");
    };
    return fmt::format("{}taken {}, not taken {}", by_line ? "branch: " : "", way(0), way(1));
  }
  std::vector<std::string> ways;
  for (const auto& way : std::span(branch.ways).first(std::min(branch.ways.size(), kShownWays))) {
    ways.push_back(fmt::format("{} to {}", FormatCount(way.count), DescribeWay(way, by_line)));
  }
  if (branch.ways.size() > kShownWays) {
    ways.push_back(fmt::format("and to {} more", branch.ways.size() - kShownWays));
  }
  return fmt::format("{}: {}",
                     branch.kind == AnnotatedBranch::Kind::kIndirectCall ? "call" : "jump",
                     fmt::join(ways, ", "));
}

std::string DescribeLoop(const AnnotatedLoop& loop) {
  const auto entries = static_cast<double>(std::max<std::uint64_t>(loop.entries, 1));
  return fmt::format("loop: entered {}, {}, {:.1f} on average", Counted(loop.entries, "time"),
                     Counted(loop.trips, "trip"), static_cast<double>(loop.trips) / entries);
}

// One function's table. A row's share is of the function's instructions, time or samples.
class AnnotationTable {
 public:
  AnnotationTable(const Annotations& all, const Annotation& function, std::string& text)
      : all_(all), function_(function), text_(text) {}

  void Title() {
    text_ += fmt::format("\n{}  ({}): ", TerminalText(function_.name),
                         TerminalText(FileName(function_.dso)));
    if (sampled()) {
      text_ +=
          fmt::format("{} of {}\n", Counted(function_.count, "sample"), TerminalText(all_.event));
      return;
    }
    text_ += fmt::format("{}, {}", Counted(function_.calls, "call"),
                         Counted(function_.count, "instruction"));
    text_ += timed() ? fmt::format(", {}\n", Time(function_.cost)) : "\n";
  }

  void Source(const AnnotatedSource& source) {
    const std::string file = TerminalText(source.file);
    text_ += source.inlined.empty()
                 ? fmt::format("\n{}\n", file)
                 : fmt::format("\n{}, inlined from {}\n", TerminalText(source.inlined), file);
    Row(Heading(), "line", "");
    std::uint32_t previous = 0;
    for (const auto& [number, line] : source.lines) {
      if (previous != 0 && number != previous + 1 && line.text) Row("", "...", "");
      previous = number;
      const bool shown = line.has_code && (line.count > 0 || !sampled());
      Row(shown ? Figures(line.count, line.instructions, line.cost) : "",
          number != 0 ? std::to_string(number) : "none", SourceLineText(line.text.value_or("")));
      for (const AnnotatedLoop& loop : line.loops) Row("", "", "^ " + DescribeLoop(loop));
      for (const AnnotatedBranch& branch : line.branches)
        Row("", "", "^ " + DescribeBranch(branch, true));
    }
  }

  void Instructions() {
    text_ += '\n';
    Row(Heading(), "address", "");
    const AnnotatedInstruction* previous = nullptr;
    for (const AnnotatedInstruction& each : function_.instructions) {
      if (each.line != 0 &&
          (previous == nullptr || previous->line != each.line || previous->file != each.file)) {
        Row("", "", fmt::format("# {}:{}", TerminalText(FileName(each.file)), each.line));
      }
      previous = &each;
      if (each.loop) Row("", "", "# " + DescribeLoop(*each.loop));
      Row(each.count > 0 || !sampled() ? Figures(each.count, each.count, each.cost) : "",
          fmt::format("{:x}", each.address),
          each.branch ? fmt::format("{:<28} # {}", each.text, DescribeBranch(*each.branch, false))
                      : each.text);
    }
  }

 private:
  [[nodiscard]] bool sampled() const { return all_.cost == CodeProfile::Cost::kSamples; }
  [[nodiscard]] bool timed() const { return all_.cost == CodeProfile::Cost::kTime; }

  static std::string Time(double ns) {
    return FormatNanoseconds(static_cast<std::uint64_t>(std::round(ns)));
  }

  [[nodiscard]] std::string Columns(std::string_view share, std::string_view time,
                                    std::string_view count) const {
    return fmt::format("{:>7}{:>{}}{:>15}", share, timed() ? time : "", timed() ? 11 : 0, count);
  }

  [[nodiscard]] std::string Heading() const {
    if (sampled()) return Columns("share", "", "samples");
    return Columns(timed() ? "time%" : "instr%", "time", "runs");
  }

  [[nodiscard]] double Share(std::uint64_t instructions, double cost) const {
    if (all_.cost == CodeProfile::Cost::kNone) return Percent(instructions, function_.count);
    return function_.cost > 0 ? 100 * cost / function_.cost : 0;
  }

  [[nodiscard]] std::string Figures(std::uint64_t count, std::uint64_t instructions,
                                    double cost) const {
    const double share = Share(instructions, cost);
    return Columns(count > 0 || share > 0 ? fmt::format("{:.2f}%", share) : "",
                   cost > 0 ? Time(cost) : "", FormatCount(count));
  }

  void Row(const std::string& figures, std::string_view place, std::string_view text) {
    text_ += fmt::format("{} {:>7}", figures.empty() ? Columns("", "", "") : figures, place);
    text_ += text.empty() ? "\n" : fmt::format("  {}\n", text);
  }

  const Annotations& all_;
  const Annotation& function_;
  std::string& text_;
};

}  // namespace

std::string AnnotationText(const Annotations& annotations, bool disassemble) {
  std::string text;
  for (const std::string& sentence : Sentences(annotations.coverage))
    text += "# " + sentence + '\n';
  for (const Annotation& function : annotations.functions) {
    AnnotationTable table(annotations, function, text);
    table.Title();
    if (disassemble || function.sources.empty()) {
      table.Instructions();
    } else {
      for (const AnnotatedSource& source : function.sources) table.Source(source);
    }
  }
  return text;
}

}  // namespace auxreel

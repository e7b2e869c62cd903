#include "decoder/output/views/divergences.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

constexpr std::size_t kShownPositions = 8;

std::string DescribePosition(const CodePosition& position) {
  const std::string place =
      position.line != 0 ? fmt::format("{}:{}", position.file, position.line)
                         : fmt::format("{:#x} of {}", position.address, FileName(position.dso));
  return TerminalText(
      position.function.empty() ? place : fmt::format("{} in {}", place, position.function));
}

std::string DescribeDivergence(const Divergence& divergence, CostUnit unit) {
  const auto& [loop, stack, count, reached, extra] = divergence;
  const std::string cost = fmt::format(", which cost {}", FormatCost(extra, unit));
  std::string text;
  if (loop) {
    const auto trips = [&](std::size_t call) {
      const std::string all = Counted(divergence.count[call], "trip");
      return divergence.reached[call] > 1
                 ? fmt::format("{} in {}", all, Counted(divergence.reached[call], "run"))
                 : all;
    };
    text = fmt::format("{} made {} against {}{}:\n", extra > 0 ? "\nA loop" : "With that, a loop",
                       trips(0), reached[1] > 1 ? trips(1) : FormatCount(count[1]),
                       extra > 0 ? cost : "");
  } else {
    text =
        fmt::format("\nIt left the typical path at a branch, {} of {} times against {} of {}{}:\n",
                    FormatCount(count[0]), FormatCount(reached[0]), FormatCount(count[1]),
                    FormatCount(reached[1]), cost);
  }
  for (std::size_t i = 0; i < std::min(stack.size(), kShownPositions); ++i) {
    const std::string_view link = i == 0                 ? ""
                                  : stack[i - 1].inlined ? "  inlined at "
                                                         : "  called from ";
    text += fmt::format("  {}{}\n", link, DescribePosition(stack[i]));
  }
  return text;
}

void WritePosition(JsonWriter& json, const CodePosition& position) {
  if (!position.function.empty()) json.Text("function", position.function);
  if (!position.dso.empty()) json.Text("dso", position.dso);
  json.Hex("address", position.address);
  if (position.line == 0) return;
  json.Text("file", position.file);
  json.Number("line", position.line);
  json.Flag("inlined", position.inlined);
}

}  // namespace

std::string DivergencesText(const Divergences& divergences, CostUnit unit) {
  std::string text;
  for (const Divergence& divergence : divergences.found)
    text += DescribeDivergence(divergence, unit);
  if (text.empty()) text = "\nNo branch or loop accounts for a tenth of the difference.\n";
  if (divergences.incomplete)
    text += "The calls take too many ways, so only their starts are compared.\n";
  return text;
}

void WriteDivergences(JsonWriter& json, const Divergences& divergences) {
  json.OpenList("divergences");
  for (const Divergence& divergence : divergences.found) {
    json.OpenGroup("");
    json.Word("kind", divergence.loop ? "loop" : "branch");
    WritePosition(json, divergence.stack.front());
    json.Number("slowest", divergence.count[0]);
    json.Number("typical", divergence.count[1]);
    json.Number("slowest_reached", divergence.reached[0]);
    json.Number("typical_reached", divergence.reached[1]);
    if (divergence.extra > 0) json.Number("extra_ns", divergence.extra);
    json.OpenList("callers");
    for (const CodePosition& position : std::span(divergence.stack).subspan(1)) {
      json.OpenGroup("");
      WritePosition(json, position);
      json.Close();
    }
    json.Close();
    json.Close();
  }
  json.Close();
  if (divergences.incomplete) json.Flag("divergences_incomplete", true);
}

}  // namespace auxreel

#include "decoder/analysis/lines/divergence.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <ranges>

#include "decoder/analysis/lines/source_levels.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {
namespace {

constexpr std::size_t kShownCallSites = 32;
constexpr std::size_t kShownCauses = 3;
constexpr std::uint64_t kLeastShownPart = 10;  // A tenth of the difference in time.

// As in a PathComparison.
using PlacedCause = std::vector<Divergence>;

class PositionFinder {
 public:
  PositionFinder(const KeptMaps& maps, const TaskTable& tasks, Symbolizer& symbols)
      : maps_(maps), symbols_(symbols), lines_(tasks) {}

  Divergence Place(const PathDifference& difference) {
    Divergence divergence{.loop = difference.loop,
                          .count = difference.count,
                          .reached = difference.reached,
                          .extra = static_cast<std::uint64_t>(difference.extra)};
    Append(difference.tests, difference.ends, divergence.stack);
    for (const std::uint64_t site : difference.call_sites | std::views::take(kShownCallSites)) {
      Append({site}, {}, divergence.stack);
    }
    return divergence;
  }

 private:
  // An instruction is a loop with one test. Appends the innermost position first.
  void Append(std::vector<std::uint64_t> tests, std::vector<std::uint64_t> ends,
              std::vector<CodePosition>& stack) {
    const std::uint64_t address = tests.empty() ? ends.front() : tests.front();
    const auto holds = [&](const Mapping& each) {
      return address >= each.start && address < each.end;
    };
    const auto mapping = std::ranges::find_if(maps_.mappings, holds);
    if (mapping == maps_.mappings.end()) {
      const Function& function = *symbols_.Resolve(maps_.pid, address).function;
      stack.push_back({std::string(function.name), std::string(function.dso), address});
      return;
    }
    const Image& image = *mapping->image;
    const std::uint64_t offset = mapping->OffsetOf(address);
    const ImageSource& source = lines_.Of(image);
    const CodePosition outermost{std::string(symbols_.ResolveOffset(image, offset).function->name),
                                 image.name(), source.segments.AddressOf(offset).value_or(offset)};
    for (auto* addresses : {&tests, &ends}) {
      for (std::uint64_t& each : *addresses) each += outermost.address - address;
    }
    const auto levels =
        source.info ? LevelsOfLoop(*source.info, tests, ends) : std::vector<SourceLevel>();
    if (levels.empty()) stack.push_back(outermost);
    for (const SourceLevel& level : std::views::reverse(levels)) {
      CodePosition& position = stack.emplace_back(outermost);
      position.file = level.place.file->path;
      position.line = level.place.line;
      position.inlined = IsInlined(level);
      if (position.inlined) position.function = ShownNameOf(*level.scope);
    }
  }

  const KeptMaps& maps_;
  Symbolizer& symbols_;
  SourceLines lines_;
};

// Other code for the same lines, as where a loop around them was unrolled.
bool IsCopyOf(const Divergence& one, const Divergence& other) {
  const auto same_address = [](const CodePosition& a, const CodePosition& b) {
    return a.address == b.address && a.dso == b.dso;
  };
  const auto same_line = [&](const CodePosition& a, const CodePosition& b) {
    return a.line != 0 ? a.line == b.line && a.file == b.file : same_address(a, b);
  };
  return one.loop == other.loop && std::ranges::equal(one.stack, other.stack, same_line) &&
         !std::ranges::equal(one.stack, other.stack, same_address);
}

void AddCause(PlacedCause cause, std::vector<PlacedCause>& causes) {
  const auto sum = std::ranges::find_if(
      causes, [&](const PlacedCause& known) { return IsCopyOf(cause[0], known[0]); });
  if (sum == causes.end()) {
    causes.push_back(std::move(cause));
    return;
  }
  for (std::size_t i = 0; i < std::min(cause.size(), sum->size()); ++i) {
    Divergence& into = (*sum)[i];
    if (!IsCopyOf(cause[i], into)) continue;
    into.extra += cause[i].extra;
    for (std::size_t run = 0; run < into.count.size(); ++run) {
      into.count[run] += cause[i].count[run];
      into.reached[run] += cause[i].reached[run];
    }
  }
}

}  // namespace

std::optional<Divergences> FindDivergences(const TimedPath& slow, const TimedPath& typical,
                                           const TaskTable& tasks, Symbolizer& symbols) {
  if (slow.path.maps() == nullptr || typical.path.maps() == nullptr) return std::nullopt;
  const PathComparison comparison = CompareCallPaths(slow, typical);
  PositionFinder positions(*slow.path.maps(), tasks, symbols);
  std::vector<PlacedCause> causes;
  for (const std::vector<PathDifference>& differences : comparison.causes) {
    PlacedCause cause;
    for (const PathDifference& each : differences) cause.push_back(positions.Place(each));
    AddCause(std::move(cause), causes);
  }
  std::ranges::stable_sort(causes, std::greater(),
                           [](const PlacedCause& cause) { return cause[0].extra; });

  Divergences all{.incomplete = comparison.incomplete};
  const std::uint64_t difference = slow.duration - typical.duration;
  for (PlacedCause& cause : causes | std::views::take(kShownCauses)) {
    if (cause[0].extra * kLeastShownPart < difference) break;
    cause[0].extra = std::min(cause[0].extra, difference);
    std::ranges::move(cause, std::back_inserter(all.found));
  }
  return all;
}

}  // namespace auxreel

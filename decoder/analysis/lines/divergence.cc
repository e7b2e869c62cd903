#include "decoder/analysis/lines/divergence.h"

#include <algorithm>
#include <ranges>

#include "decoder/analysis/lines/source_levels.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {
namespace {

constexpr std::size_t kShownCallSites = 32;

class PositionFinder {
 public:
  PositionFinder(const KeptMaps& maps, const TaskTable& tasks, Symbolizer& symbols)
      : maps_(maps), symbols_(symbols), lines_(tasks) {}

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
      position.inlined = level.scope != nullptr && level.scope->caller != nullptr;
      if (position.inlined) position.function = ShownNameOf(*level.scope);
    }
  }

 private:
  const KeptMaps& maps_;
  Symbolizer& symbols_;
  SourceLines lines_;
};

}  // namespace

std::optional<Divergences> FindDivergences(const TimedPath& slow, const TimedPath& typical,
                                           const TaskTable& tasks, Symbolizer& symbols) {
  if (slow.path.maps() == nullptr || typical.path.maps() == nullptr) return std::nullopt;
  PathComparison comparison = ComparePaths(slow, typical);
  Divergences all{.incomplete = comparison.incomplete};
  PositionFinder positions(*slow.path.maps(), tasks, symbols);
  for (PathDifference& difference : comparison.differences) {
    Divergence& divergence =
        all.found.emplace_back(Divergence{difference.loop,
                                          {},
                                          difference.count,
                                          difference.reached,
                                          static_cast<std::uint64_t>(difference.extra)});
    positions.Append(difference.tests, difference.ends, divergence.stack);
    difference.call_sites.resize(std::min(difference.call_sites.size(), kShownCallSites));
    for (const std::uint64_t site : difference.call_sites)
      positions.Append({site}, {}, divergence.stack);
  }
  return all;
}

}  // namespace auxreel

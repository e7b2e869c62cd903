#include "decoder/analysis/lines/source_levels.h"

#include <algorithm>

namespace auxreel {

std::vector<SourceLevel> LevelsAt(SourceInfo& info, std::uint64_t address) {
  const auto row = info.LineAt(address);
  if (!row || row->place.file == nullptr) return {};
  const SourceScope* scope = info.ScopeAt(address).scope;
  std::vector<SourceLevel> levels{{scope, row->place, row->column}};
  for (; scope != nullptr && scope->caller != nullptr; scope = scope->caller) {
    levels.push_back({scope->caller, scope->call});
  }
  std::erase_if(levels, [](const SourceLevel& level) {
    return level.place.file == nullptr || level.place.line == 0;
  });
  std::ranges::reverse(levels);
  return levels;
}

std::vector<SourceLevel> LevelsOfLoop(SourceInfo& info, std::span<const std::uint64_t> tests,
                                      std::span<const std::uint64_t> ends) {
  std::vector<std::vector<SourceLevel>> all;
  const auto add = [&](std::span<const std::uint64_t> addresses) {
    for (const std::uint64_t address : addresses) {
      if (auto levels = LevelsAt(info, address); !levels.empty()) all.push_back(std::move(levels));
    }
  };
  add(tests);
  const std::size_t with_lines = all.size();
  add(ends);
  if (all.empty()) return {};

  std::size_t depth = 0;
  while (std::ranges::all_of(all, [&](const std::vector<SourceLevel>& levels) {
    return depth + 1 < std::min(levels.size(), all[0].size()) &&
           levels[depth + 1].scope == all[0][depth + 1].scope;
  })) {
    ++depth;
  }
  if (with_lines > 0) all.resize(with_lines);
  std::vector<SourceLevel> first = std::ranges::min(
      all, {}, [&](const std::vector<SourceLevel>& levels) { return levels[depth].place.line; });
  first.resize(depth + 1);
  return first;
}

}  // namespace auxreel

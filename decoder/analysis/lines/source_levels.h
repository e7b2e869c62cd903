// Where an instruction or a loop stands in the source, through the calls that were inlined.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decoder/program/source_info.h"

namespace auxreel {

// A place in one function's source. It points into a SourceInfo.
struct SourceLevel {
  const SourceScope* scope = nullptr;  // Null if only the line is known.
  SourcePlace place;
  std::uint16_t column = 0;
};

inline bool IsInlined(const SourceLevel& level) {
  return level.scope != nullptr && level.scope->caller != nullptr;
}

// The function first, at its call of the next level. Empty if the address has no line.
std::vector<SourceLevel> LevelsAt(SourceInfo& info, std::uint64_t address);

// Of a loop, from the addresses of FlowGraph::Loop. A loop may be left by a test that was inlined
// into it, so it stands in the innermost function that holds all of them, at their first line.
std::vector<SourceLevel> LevelsOfLoop(SourceInfo& info, std::span<const std::uint64_t> tests,
                                      std::span<const std::uint64_t> ends);

}  // namespace auxreel

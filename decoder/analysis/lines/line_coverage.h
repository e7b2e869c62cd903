// Which lines, branches and functions of a program's sources ran, and which never did.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "decoder/analysis/lines/counted_code.h"
#include "decoder/analysis/lines/source_text.h"

namespace auxreel {

// Copies of the same source, as of a template or an inlined function, are summed.
struct FileCoverage {
  struct BranchRuns {
    std::uint64_t runs = 0;
    std::uint64_t taken = 0;
  };

  std::map<std::uint32_t, std::uint64_t> lines;

  // The calls of each function, by its linkage name and its line.
  std::map<std::pair<std::string, std::uint32_t>, std::uint64_t> functions;

  // Conditional ones, by their line and their place among those of that line.
  std::map<std::pair<std::uint32_t, std::uint32_t>, BranchRuns> branches;
};

struct LineCoverage {
  std::map<std::string, FileCoverage> files;
  std::set<std::string> notices;  // Sentences, safe for a terminal.
};

// Adds the lines of `programs`, which must be files.
void CoverLines(std::span<const CountedCode* const> programs, const TaskTable& tasks,
                const SourceSearch& search, LineCoverage& coverage);

}  // namespace auxreel

// A profile that stands alone: it needs no recording and no program to be read. It is what a pprof
// file holds, with the stacks kept as a tree so that its size does not grow with their depth.
// Plain data. All its text is untrusted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "decoder/analysis/coverage.h"
#include "decoder/profile/labels.h"

namespace auxreel {

// What a profile says of each frame.
enum class FrameDetail {
  kNames,   // Its function and that function's file.
  kPlaces,  // Also its address, build id, source line and inlined calls.
};

struct StackProfile {
  // Into one of the tables. As in OTLP, entry 0 of each is the empty value.
  using Index = std::uint32_t;

  struct Mapping {
    std::uint64_t start = 0;
    std::uint64_t limit = 0;
    std::uint64_t offset = 0;
    Index file = 0;
    Index build_id = 0;  // In hexadecimal.
  };

  struct Function {
    Index name = 0;
    Index linkage_name = 0;  // Empty for a label, and for code without a symbol.
    Index file = 0;
    bool operator==(const Function&) const = default;
  };

  struct Line {
    Index function = 0;
    std::uint32_t number = 0;
    bool operator==(const Line&) const = default;
  };

  struct Location {
    std::uint64_t address = 0;
    Index mapping = 0;
    Index first_line = 0;
    Index line_count = 0;  // At least one.
  };

  // A node follows its parent. The children of node 0 are threads.
  struct Node {
    Index parent = 0;
    Index frame = 0;  // A location; for a thread, the string that names it.
  };

  // Of the stack that ends at a node.
  struct Cost {
    std::uint64_t count = 0;  // Calls, or samples.
    std::uint64_t self = 0;   // In the event's unit.
    std::uint64_t wall = 0;   // Of a trace: with the time off the CPU.

    [[nodiscard]] bool any() const { return (count | self | wall) != 0; }
    Cost& operator+=(const Cost& other) {
      return *this = {count + other.count, self + other.self, wall + other.wall};
    }
  };

  struct Event {
    std::string name;
    bool traced = false;
    CostUnit unit = CostUnit::kEvents;
    std::vector<Cost> costs;  // By node. It may end before the last.

    [[nodiscard]] bool empty() const { return std::ranges::none_of(costs, &Cost::any); }
    [[nodiscard]] Cost At(Index node) const { return node < costs.size() ? costs[node] : Cost(); }
    void Add(Index node, const Cost& cost) {
      if (node >= costs.size()) costs.resize(node + 1);
      costs[node] += cost;
    }
  };

  // Innermost first. The last is the function that the symbol table names.
  [[nodiscard]] std::span<const Line> LinesOf(const Location& location) const {
    return std::span(lines).subspan(location.first_line, location.line_count);
  }
  [[nodiscard]] bool IsThread(Index node) const { return nodes[node].parent == 0; }

  // For each of the parts that it is the sum of. It keeps what all of them agree on.
  void TakeOrigin(const std::string& part_host, const ProfileLabels& part_labels, bool first) {
    if (first) labels = part_labels;
    host = first || host == part_host ? part_host : "";
    std::erase_if(labels, [&](const auto& label) {
      const auto other = part_labels.find(label.first);
      return other == part_labels.end() || other->second != label.second;
    });
  }

  std::vector<std::string> strings = std::vector<std::string>(1);
  std::vector<Mapping> mappings = std::vector<Mapping>(1);
  std::vector<Function> functions = std::vector<Function>(1);
  std::vector<Location> locations = std::vector<Location>(1);
  std::vector<Line> lines;
  std::vector<Node> nodes = std::vector<Node>(1);
  std::vector<Event> events;

  std::string host;
  ProfileLabels labels;
  Coverage coverage;  // With the dates.
};

}  // namespace auxreel

// The ways that were taken through a piece of code, as a graph with its loops. It is made from
// counts alone, so it needs no code and has nothing that never ran. It holds one run, or two to be
// compared. Plain data.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace auxreel {

class FlowGraph {
 public:
  using Counts = std::array<std::uint64_t, 2>;  // For each of the runs.
  static constexpr std::size_t kNone = SIZE_MAX;

  struct Run {
    // The instructions that start in [start, end). A call that returned needs nothing else.
    struct Straight {
      std::uint64_t start;
      std::uint64_t end;
      std::uint64_t count;
    };
    struct Jump {
      std::uint64_t from;
      std::uint64_t to;  // 0 where it leaves, as a return does.
      std::uint64_t count;
    };
    std::vector<Straight> straights;
    std::vector<Jump> jumps;
  };

  // A basic block.
  struct Node {
    [[nodiscard]] std::uint64_t last() const { return end - 1; }  // Its last instruction.

    std::uint64_t start = 0;
    std::uint64_t end = 0;
    Counts count{};
    Counts jumped{};              // How often its last instruction did.
    std::vector<std::size_t> in;  // Arcs.
    std::vector<std::size_t> out;
    std::size_t loop = kNone;  // The innermost that holds it.
  };

  struct Arc {
    std::size_t from = 0;
    std::size_t to = 0;
    Counts count{};
    bool jump = false;  // Otherwise it falls through.
    bool back = false;  // It closes a loop.
  };

  struct Loop {
    std::size_t header = 0;
    std::size_t parent = kNone;
    Counts entries{};
    Counts passes{};  // Through its header.
    Counts trips{};
    std::vector<std::uint64_t> tests;  // The jumps that went round again, or left.
    std::vector<std::uint64_t> ends;   // Last instructions that fall into the next trip.
  };

  FlowGraph(std::uint64_t entry, std::span<const Run> runs);

  // The one that holds an address, or kNone.
  [[nodiscard]] std::size_t NodeAt(std::uint64_t address) const;

  std::vector<Node> nodes;  // By address.
  std::vector<Arc> arcs;
  std::vector<Loop> loops;  // Each before those inside it.

 private:
  void MakeNodes(std::span<const Run> runs);
  void MakeArcs(std::span<const Run> runs);
  void AddArc(const Arc& arc);
  void FindLoops(std::uint64_t entry);
  [[nodiscard]] std::size_t InnerLatchOf(std::size_t header, const std::vector<bool>& inside) const;
  void AddLoop(std::size_t header, const std::vector<bool>& inside,
               std::span<const std::size_t> body, std::size_t inner_latch);
};

}  // namespace auxreel

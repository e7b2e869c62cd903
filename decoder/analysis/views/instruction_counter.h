// Turns the decoder's counts of blocks into each routine's own instructions and calls, with no
// stack. A stack charges stubs and cold parts to the function that went there; so does this, by the
// counts of the edges that lead to them. Owned by a Profiler, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "decoder/analysis/routines.h"
#include "decoder/analysis/views/routine_cost.h"
#include "decoder/pipeline/code_counts.h"

namespace auxreel {

class InstructionCounter {
 public:
  InstructionCounter(const TaskTable& tasks, Symbolizer& symbols, Routines& routines)
      : tasks_(tasks), symbols_(symbols), routines_(routines) {}

  void Add(const CodeCounts& counts);
  [[nodiscard]] bool empty() const { return costs_.empty(); }

  // All since the last call, by routine. Each total is the routine's own cost.
  std::vector<RoutineCost> Take();

 private:
  class Places;
  struct Place;

  // How often each routine went to some other, by its id.
  using Sources = std::map<std::uint32_t, std::uint64_t>;

  RoutineCost& CostOf(const Routine& routine);
  void AddInstructions(const Place& place, std::uint64_t address, std::uint64_t instructions,
                       std::uint64_t count);
  void AddBlock(const CodeCounts& counts, const BlockCount& block, Places& places);
  void AddEdge(const EdgeCount& edge, Places& places);
  void Charge(std::uint32_t routine, std::uint64_t instructions, unsigned depth);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  Routines& routines_;
  std::vector<RoutineCost> costs_;
  std::map<std::uint32_t, Sources> sources_;  // Of stubs and cold parts.
  Sources lazy_bindings_;
};

}  // namespace auxreel

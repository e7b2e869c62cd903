#include "decoder/analysis/views/instruction_counter.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/address_range.h"

namespace auxreel {
namespace {

bool IsChargedToCallers(const Routine& routine) {
  return routine.stub() || routine.role == Routine::Role::kCold;
}

}  // namespace

struct InstructionCounter::Place {
  AddressRange extent;  // All of it is this routine.
  const Routine* routine = nullptr;
  std::uint64_t start = 0;  // The function's, if that is known.
};

// Names the addresses of one CodeCounts, with one question to the Symbolizer for each function.
class InstructionCounter::Places {
 public:
  Places(InstructionCounter& counter, const CodeCounts& counts)
      : counter_(counter),
        counts_(counts),
        recent_(std::bit_ceil(std::min<std::size_t>(counts.blocks.size() / 4 + 1, 1 << 14))) {}

  Place At(std::uint64_t address) {
    Place& recent = recent_[(address >> 7) & (recent_.size() - 1)];
    if (!recent.extent.Holds(address)) recent = Find(address);
    return recent;
  }

 private:
  Place Find(std::uint64_t address) {
    const auto known = by_end_.upper_bound(address);
    if (known != by_end_.end() && known->second.extent.Holds(address)) return known->second;
    const PerfTime time = OrLatest(counts_.first);
    const Symbol symbol = counter_.symbols_.Resolve(counts_.pid, address, time);
    const auto mapping = counter_.tasks_.MappingAt(counts_.pid, address);
    const Place place{mapping ? counter_.symbols_.ExtentOf(*mapping, address) : AddressRange(),
                      &counter_.routines_.Of(*symbol.function), symbol.start};
    if (!place.extent.Holds(address)) return {{address, address + 1}, place.routine, place.start};
    return by_end_[place.extent.end] = place;
  }

  InstructionCounter& counter_;
  const CodeCounts& counts_;
  std::vector<Place> recent_;
  std::map<std::uint64_t, Place> by_end_;
};

void InstructionCounter::Add(const CodeCounts& counts) {
  Places places(*this, counts);
  for (const BlockCount& block : counts.blocks) AddBlock(counts, block, places);
  for (const EdgeCount& edge : counts.edges) AddEdge(edge, places);
}

RoutineCost& InstructionCounter::CostOf(const Routine& routine) {
  if (routine.id >= costs_.size()) costs_.resize(routine.id + 1);
  costs_[routine.id].routine = &routine;
  return costs_[routine.id];
}

// A function is called as often as its first instruction runs, but for its own jumps back there.
void InstructionCounter::AddInstructions(const Place& place, std::uint64_t address,
                                         std::uint64_t instructions, std::uint64_t count) {
  RoutineCost& cost = CostOf(*place.routine);
  cost.self += instructions * count;
  if (address == place.start) cost.count += count;
}

void InstructionCounter::AddBlock(const CodeCounts& counts, const BlockCount& block,
                                  Places& places) {
  std::uint64_t address = block.address;
  // Where it runs on into another function, it is taken apart from the front.
  for (std::uint32_t left = block.instructions; left > 0; --left) {
    const Place place = places.At(address);
    const bool whole = place.extent.Holds(block.last_address) ||
                       places.At(block.last_address).routine == place.routine;
    const unsigned length =
        whole
            ? 0
            : Disassemble(tasks_.CodeAt(counts.pid, address, OrLatest(counts.first)), block.mode, 1)
                  .first_length;
    AddInstructions(place, address, length == 0 ? left : 1, block.count);
    if (length == 0) return;
    address += length;
  }
}

void InstructionCounter::AddEdge(const EdgeCount& edge, Places& places) {
  constexpr unsigned kNoWayIn =
      branch_flag::kReturn | branch_flag::kTraceBegin | branch_flag::kTraceEnd;
  if (!edge.taken || (edge.flags & kNoWayIn) != 0) return;
  const Place target = places.At(edge.to);
  const bool calls = (edge.flags & branch_flag::kCall) != 0;
  if (IsChargedToCallers(*target.routine)) {
    const Routine& source = *places.At(edge.from).routine;
    if (&source == target.routine) return;
    sources_[CostOf(*target.routine).routine->id][CostOf(source).routine->id] += edge.count;
    if (source.function->plt && !calls) lazy_bindings_[source.id] += edge.count;
  } else if (calls) {
    if (target.start == 0) CostOf(*target.routine).count += edge.count;
  } else if (edge.to == target.start && places.At(edge.from).routine == target.routine) {
    CostOf(*target.routine).count -= edge.count;
  }
}

// Shares the instructions of a stub or a cold part among those that went there, by how often. The
// lazy binder is reached through a pointer, once for each PLT entry that jumps to its table's head.
void InstructionCounter::Charge(std::uint32_t routine, std::uint64_t instructions, unsigned depth) {
  constexpr unsigned kLongestChain = 6;
  if (instructions == 0) return;
  const auto known = sources_.find(routine);
  const bool binds = routines_[routine].name.starts_with("_dl_runtime_resolve");
  const Sources* sources = known != sources_.end() ? &known->second
                           : binds                 ? &lazy_bindings_
                                                   : nullptr;
  if (sources == nullptr || sources->empty() || depth == kLongestChain) {
    costs_[routine].total += instructions;
    return;
  }

  // Ids depend on the order of the counts, so what rounding leaves over goes by the names.
  const auto rank = [&](const Sources::value_type& source) {
    const Routine& from = routines_[source.first];
    return std::tuple(source.second, std::string_view(from.name), from.dso());
  };
  const std::uint32_t busiest = std::ranges::max_element(*sources, {}, rank)->first;
  std::uint64_t visits = 0;
  for (const auto& [source, count] : *sources) visits += count;
  std::uint64_t left = instructions;
  for (const auto& [source, count] : *sources) {
    if (source == busiest) continue;
    const auto share = static_cast<std::uint64_t>(__uint128_t{instructions} * count / visits);
    Charge(source, share, depth + 1);
    left -= share;
  }
  Charge(busiest, left, depth + 1);
}

std::vector<RoutineCost> InstructionCounter::Take() {
  for (const RoutineCost& cost : costs_) {
    if (cost.routine != nullptr) Charge(cost.routine->id, cost.self, 0);
  }
  for (RoutineCost& cost : costs_) {
    cost.self = cost.total;
    if (cost.routine != nullptr && IsChargedToCallers(*cost.routine)) cost.count = 0;
  }
  sources_.clear();
  lazy_bindings_.clear();
  return std::exchange(costs_, {});
}

}  // namespace auxreel

// BOLT's pre-aggregated format has a line for each branch that was taken, "B FROM TO COUNT
// MISPREDICTIONS", and for each stretch that was run straight through, "F FIRST LAST COUNT".
// Addresses are as linked, in hexadecimal, and 0 stands for one in another file.
#include <algorithm>
#include <utility>
#include <vector>

#include "decoder/output/chunk_writer.h"
#include "decoder/output/lines/formats.h"

namespace auxreel {
namespace {

using Arrival = std::pair<std::uint64_t, std::uint64_t>;  // An offset, and the jumps to it.

void PutBoltLine(ChunkWriter& writer, char kind, std::uint64_t from, std::uint64_t to,
                 std::uint64_t count) {
  OutputBuffer& out = writer.buffer();
  out.Put(kind);
  for (const std::uint64_t address : {from, to}) {
    out.Put(' ');
    out.Hex(address);
  }
  out.Put(' ');
  out.Decimal(count);
  out.Put(kind == 'B' ? " 0\n" : "\n");  // A trace does not tell what was mispredicted.
  writer.AddedOther();
}

// How often control went from one instruction on to the next. A call may never return, so the
// next one's count must bear it out.
std::uint64_t FallThroughs(const CountedInstruction& from, const CountedInstruction& to,
                           std::span<const TakenEdge> edges, std::span<const Arrival> arrivals) {
  if (from.always_leaves() || from.end() != to.offset) return 0;
  std::uint64_t unexplained = to.count;
  for (const Arrival& arrival : arrivals) unexplained -= std::min(unexplained, arrival.second);
  const std::uint64_t taken = from.conditional() ? std::min(from.count, SumOf(edges)) : 0;
  return std::min(from.count - taken, unexplained);
}

// Takes the items at `offset` off the front of a sorted list, with all that come before them.
template <typename T>
std::span<const T> TakeAt(std::span<const T>& rest, std::uint64_t offset, auto key) {
  const auto first = std::ranges::find_if(rest, [&](const T& item) { return item.*key >= offset; });
  const auto end =
      std::find_if(first, rest.end(), [&](const T& item) { return item.*key > offset; });
  rest = {end, rest.end()};
  return {first, end};
}

void PutStretches(const CountedCode& program, std::span<const Arrival> arrivals,
                  ChunkWriter& writer) {
  std::span<const TakenEdge> edges = program.edges();
  for (const CountedFunction& function : program.Functions()) {
    // BOLT follows no flow in the PLT, or in code without a symbol.
    if (function.function->plt || function.function->name.empty()) continue;
    const std::vector<CountedInstruction> ran = program.Instructions(function.start, function.end);
    std::size_t first = 0;
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < ran.size(); ++i) {
      const std::uint64_t onward =
          i + 1 == ran.size()
              ? 0
              : FallThroughs(ran[i], ran[i + 1], TakeAt(edges, ran[i].offset, &TakenEdge::from),
                             TakeAt(arrivals, ran[i + 1].offset, &Arrival::first));
      if (onward == count) continue;
      if (count > 0) {
        PutBoltLine(writer, 'F', program.AddressOf(ran[first].offset),
                    program.AddressOf(ran[i].offset), count);
      }
      first = i;
      count = onward;
    }
  }
}

}  // namespace

Result<> WriteBoltProfile(const CodeProfile& profile, const CountedCode& program, ByteSink& sink) {
  ChunkWriter writer(sink);
  std::vector<Arrival> arrivals;
  for (const auto& code : profile.code) {
    const bool own = code.get() == &program;
    for (const TakenEdge& edge : code->edges()) {
      const bool inwards = edge.target == &program;
      if (inwards) arrivals.emplace_back(edge.to, edge.count);
      if (!own && !inwards) continue;
      PutBoltLine(writer, 'B', own ? program.AddressOf(edge.from) : 0,
                  inwards ? program.AddressOf(edge.to) : 0, edge.count);
    }
  }
  std::ranges::sort(arrivals);
  PutStretches(program, arrivals, writer);
  return writer.Flush();
}

}  // namespace auxreel

#include "decoder/pt/decoder.h"

#include <algorithm>
#include <optional>

#include "decoder/pt/fast_path.h"
#include "decoder/pt/flow.h"

namespace auxreel::pt {
namespace {

bool FastPathServes(const Config& config) {
  return config.engine != Engine::kWalker && config.has_branches && config.quick == 0 &&
         !config.count_cycles && !config.log && (config.wanted_steps & step_kind::kBranch) == 0;
}

}  // namespace

Decoder::Decoder(const Config& config, const TaskTable& tasks, ShapeCache& shapes,
                 bool one_of_several, std::size_t cache_bytes)
    : config_(config),
      cache_bytes_(cache_bytes),
      graph_(tasks, shapes, one_of_several),
      runs_(config, graph_) {}

Decoder::Stop Decoder::Decode(const Surroundings& around, Input input, const Limits& limits,
                              State& state, Decoded& out) {
  constexpr std::size_t kMostAtOnce = 4096;
  if (graph_.bytes() + runs_.bytes() > cache_bytes_) {
    runs_.Clear();
    if (graph_.bytes() > cache_bytes_ / 2) graph_.Clear();
  }
  Reporter reporter(config_, around, graph_, state, out);
  ReturnStack returns;
  for (const std::uint64_t address : state.returns) {
    returns.Push(graph_.At(reporter.SpaceAt(address).id, address));
  }
  Flow flow(config_, graph_, returns, state, reporter);
  Walker walker(config_, around, state, returns, flow, reporter);
  const FastPath fast_path{config_, graph_, runs_, returns, state, reporter, out};

  const std::uint64_t start = state.offset;
  const auto rest = [&] {
    return Input{input.bytes.subspan(state.offset - start), input.ends_here};
  };
  std::optional<Stop> stop;
  while (!stop) {
    if (FastPathServes(config_) && out.weight() < limits.weight) {
      fast_path.Advance(rest(), std::min(limits.weight - out.weight(), kMostAtOnce));
    }
    const std::uint64_t offset = state.offset;
    switch (walker.Advance(rest())) {
      case Walker::Progress::kNeedsBytes:
        stop = Stop::kNeedsBytes;
        break;
      case Walker::Progress::kNeedsRecords:
        stop = Stop::kNeedsRecords;
        break;
      case Walker::Progress::kPsb:
        if (offset >= limits.stop_offset) stop = Stop::kAfterPsb;
        break;
      case Walker::Progress::kPacket:
        break;
    }
    if (!stop && out.weight() >= limits.weight) stop = Stop::kFull;
  }

  state.returns.resize(returns.depth);
  for (std::size_t i = 0; i < returns.depth; ++i) {
    state.returns[i] = graph_.blocks()[returns.blocks[i]].address;
  }
  return *stop;
}

}  // namespace auxreel::pt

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
      graph_bytes_(cache_bytes / 2),
      graph_(tasks, shapes, one_of_several),
      runs_(config, graph_, cache_bytes / 2) {}

Decoder::Stop Decoder::Decode(const Surroundings& around, Input input, const Limits& limits,
                              State& state, Decoded& out) {
  constexpr std::size_t kMostAtOnce = 4096;
  if (graph_.bytes() > graph_bytes_) {
    runs_.Clear();
    graph_.Clear();
  }
  Reporter reporter(config_, around, graph_, state, out);
  Flow flow(config_, graph_, state, reporter);
  Walker walker(config_, around, state, flow, reporter);
  const FastPath fast_path{config_, runs_, state, reporter, out};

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
  return *stop;
}

}  // namespace auxreel::pt

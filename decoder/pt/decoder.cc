#include "decoder/pt/decoder.h"

#include <optional>

#include "decoder/pt/flow.h"

namespace auxreel::pt {

Decoder::Decoder(const Config& config, const TaskTable& tasks, ShapeCache& shapes,
                 bool one_of_several, std::size_t cache_bytes)
    : config_(config),
      graph_bytes_(cache_bytes / 2),
      graph_(tasks, shapes, one_of_several),
      fast_path_(config, graph_, cache_bytes / 2) {}

Decoder::Stop Decoder::Decode(const Surroundings& around, Input input, const Limits& limits,
                              State& state, Decoded& out) {
  if (graph_.bytes() > graph_bytes_) {
    fast_path_.Forget();
    graph_.Clear();
  }
  Reporter reporter(config_, around, graph_, state, out);
  Flow flow(config_, graph_, state, reporter);
  Walker walker(config_, around, state, flow, reporter);

  const std::uint64_t start = state.offset;
  const auto rest = [&] {
    return Input{input.bytes.subspan(state.offset - start), input.ends_here};
  };
  std::optional<Stop> stop;
  std::uint64_t walk_until = 0;
  while (!stop) {
    while (state.offset >= walk_until && out.weight() < limits.weight) {
      const std::size_t to_walk = fast_path_.Advance(rest(), limits.weight, state, reporter, out);
      walk_until = state.offset + to_walk;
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

#include "decoder/pt/decoder.h"

#include "decoder/pt/flow.h"

namespace auxreel::pt {

Decoder::Decoder(const Config& config, const TaskTable& tasks, std::size_t cache_bytes)
    : config_(config),
      graph_bytes_(cache_bytes / 4),
      graph_(tasks, config.function_extent),
      fast_path_(config, graph_, cache_bytes - graph_bytes_) {}

Decoder::Stop Decoder::Decode(const StreamContext& context, Input input, const Limits& limits,
                              State& state, Decoded& out) {
  if (graph_.bytes() > graph_bytes_) {
    fast_path_.Forget();
    graph_.Clear();
  }
  const Stop stop = Run(context, input, limits, state, out);
  if (stop == Stop::kNeedsBytes || stop == Stop::kAfterPsb) fast_path_.Release(limits.input_id);
  return stop;
}

Decoder::Stop Decoder::Run(const StreamContext& context, Input input, const Limits& limits,
                           State& state, Decoded& out) {
  Reporter reporter(config_, context, graph_, state, out);
  Flow flow(config_, graph_, state, reporter);
  Walker walker(config_, context, state, flow, reporter);

  const std::uint64_t start = state.offset;
  const auto rest = [&] {
    return Input{input.bytes.subspan(state.offset - start), input.ends_here};
  };
  for (std::uint64_t walk_until = 0; out.weight() < limits.weight;) {
    const std::uint64_t offset = state.offset;
    if (offset >= walk_until) {
      const std::size_t to_walk = fast_path_.Advance(rest(), limits, state, reporter, out);
      walk_until = state.offset + to_walk;
      continue;
    }
    switch (walker.Advance(rest())) {
      case Walker::Progress::kNeedsBytes:
        return Stop::kNeedsBytes;
      case Walker::Progress::kNeedsRecords:
        return Stop::kNeedsRecords;
      case Walker::Progress::kPsb:
        if (offset >= limits.stop_offset) return Stop::kAfterPsb;
        break;
      case Walker::Progress::kPacket:
        break;
    }
  }
  return Stop::kFull;
}

}  // namespace auxreel::pt

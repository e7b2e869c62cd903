#pragma once

#include <cstdint>

#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/fast_path.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// Decodes any stream from any State, with caches of the code that it has met.
// Owned by one worker.
class Decoder {
 public:
  enum class Stop { kNeedsBytes, kNeedsRecords, kFull, kAfterPsb };

  Decoder(const Config& config, const TaskTable& tasks, std::size_t cache_bytes);

  // Moves `state` on through `input`, and adds to `out`. Where it stops, and where the input ends,
  // makes no difference to the events.
  Stop Decode(const StreamContext& context, Input input, const Limits& limits, State& state,
              Decoded& out);

 private:
  Stop Run(const StreamContext& context, Input input, const Limits& limits, State& state,
           Decoded& out);

  const Config& config_;
  const std::size_t graph_bytes_;
  BlockGraph graph_;
  FastPath fast_path_;
};

}  // namespace auxreel::pt

#pragma once

#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/run_cache.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// Decodes the packets that make up nearly all of a trace (short TNT, TIP, MTC, CYC and PAD) a run
// at a time. It stops before anything else, and leaves the State as the Walker would have.
struct FastPath {
  const Config& config;
  RunCache& runs;
  State& state;
  Reporter& reporter;
  Decoded& out;

  // Does nothing where the state needs the Walker. Stops after about `room` branches.
  void Advance(const Input& input, std::size_t room) const;
};

}  // namespace auxreel::pt

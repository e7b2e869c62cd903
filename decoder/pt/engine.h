// The ways to decode trace. All give the same events; the others hold the fastest to that.
#pragma once

namespace auxreel::pt {

enum class Engine {
  kFastest,   // The fast path, with the vector instructions that this CPU has.
  kPortable,  // The fast path without them.
  kWalker,    // No fast path.
};

}  // namespace auxreel::pt

// Which of the decoder's paths are used.
#pragma once

namespace auxreel::pt {

// All give the same events. The others are there to hold the fastest to that.
enum class Engine {
  kFastest,   // The fast path, with the vector instructions that this CPU has.
  kPortable,  // The fast path without them.
  kWalker,    // No fast path.
};

}  // namespace auxreel::pt

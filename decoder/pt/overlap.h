#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace auxreel::pt {

// Snapshots and AUX samples are copies of one ring at different times. This finds what is new in
// each, so that they join without repeating anything. Owned by the pipeline's thread.
class OverlapFinder {
 public:
  struct Fresh {
    std::size_t begin = 0;
    std::size_t end = 0;  // The zeros after it may be padding: only the next copy can tell.
    bool continues = false;
  };

  // A copy without a PSB has no place to be compared at, and is fresh as a whole.
  Fresh Add(ByteSpan copy);

 private:
  Bytes tail_;  // Of the previous copy, from its last whole PSB+ to Fresh::end.
};

}  // namespace auxreel::pt

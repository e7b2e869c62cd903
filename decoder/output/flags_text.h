#pragma once

#include <array>
#include <cstdint>

#include "decoder/output/output_buffer.h"

namespace auxreel {

// Writes branch flags. A trace has few combinations of them, and each is spelled once. Owned by an
// encoder.
class FlagsText {
 public:
  using Render = void (*)(OutputBuffer& out, std::uint16_t flags);

  explicit FlagsText(Render render) : render_(render) {}

  void Put(OutputBuffer& out, std::uint16_t flags) {
    Slot& slot = slots_[flags % slots_.size()];
    if (slot.flags != flags) [[unlikely]] {
      slot.flags = flags;
      slot.text.Clear();
      render_(slot.text, flags);
    }
    out.PutBuffered(slot.text.text());
  }

 private:
  struct Slot {
    int flags = -1;
    OutputBuffer text{OutputBuffer::kSlack};
  };

  Render render_;
  std::array<Slot, 127> slots_;
};

}  // namespace auxreel

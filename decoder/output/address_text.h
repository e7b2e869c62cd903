#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "decoder/output/output_buffer.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// Whose address it is, and as of when.
struct AddressSpace {
  std::int32_t pid = -1;
  PerfTime time = kEndOfTime;
  bool foreign = false;  // A guest's, which the host's maps do not name.
};

// Writes addresses with their names. Looking up and escaping a name takes far longer than copying
// it, so the text is kept, in a cache of fixed size. Owned by an encoder.
class AddressText {
 public:
  using Render = void (*)(OutputBuffer& out, std::uint64_t address, const Symbol& symbol);

  AddressText(const TaskTable& tasks, Symbolizer& symbols, Render render)
      : tasks_(tasks), symbols_(symbols), render_(render) {}

  void Put(OutputBuffer& out, const AddressSpace& space, std::uint64_t address) {
    const Slot& slot = slots_[SlotOf(space.pid, address, kSlotBits)];
    if (Holds(slot, space, address) && !slot.jit) [[likely]] {
      out.PutBuffered(TextOf(slot));
    } else {
      PutResolved(out, space, address);
    }
  }

  // An address of a call chain, under the name of `site`, where its call is.
  void PutFrame(OutputBuffer& out, const AddressSpace& space, std::uint64_t address,
                std::uint64_t site);

 private:
  static constexpr int kSlotBits = 15;
  static constexpr std::size_t kTextBytes = 4 << 20;

  struct Slot {
    std::uint64_t address = 0;
    std::uint64_t map_changes = 0;
    std::int32_t pid = 0;
    std::uint32_t text_offset = 0;
    std::uint32_t text_size = 0;
    std::uint32_t function : 31 = 0;
    bool jit : 1 = false;  // Its name can change while the maps stay the same.
  };

  [[nodiscard]] bool Holds(const Slot& slot, const AddressSpace& space,
                           std::uint64_t address) const {
    return slot.address == address && slot.pid == space.pid &&
           slot.map_changes == tasks_.map_changes() && !space.foreign;
  }
  [[nodiscard]] std::string_view TextOf(const Slot& slot) const {
    return {texts_.text().data() + slot.text_offset, slot.text_size};
  }

  void PutResolved(OutputBuffer& out, const AddressSpace& space, std::uint64_t address);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  Render render_;
  std::vector<Slot> slots_{std::size_t{1} << kSlotBits};
  OutputBuffer texts_{kTextBytes};
  std::uint64_t texts_as_of_ = 0;  // In changes of the maps.
};

}  // namespace auxreel

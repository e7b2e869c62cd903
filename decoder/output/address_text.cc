#include "decoder/output/address_text.h"

#include <algorithm>
#include <utility>

namespace auxreel {

void AddressText::PutFrame(OutputBuffer& out, const AddressSpace& space, std::uint64_t address,
                           std::uint64_t site) {
  if (site == address) return Put(out, space, address);
  const Symbol caller = symbols_.Resolve(space.pid, site, space.time);
  if (caller.function == symbols_.Resolve(space.pid, address, space.time).function) {
    return Put(out, space, address);
  }
  render_(out, address, caller);
}

void AddressText::PutResolved(OutputBuffer& out, const AddressSpace& space, std::uint64_t address) {
  if (space.foreign) {
    render_(out, address, {&symbols_.function(0)});
    return;
  }
  const Symbol symbol = symbols_.Resolve(space.pid, address, space.time);
  Slot& slot = slots_[SlotOf(space.pid, address, kSlotBits)];
  if (Holds(slot, space, address) && slot.function == symbol.function->id) {
    out.PutBuffered(TextOf(slot));
    return;
  }

  const std::size_t start = out.size();
  render_(out, address, symbol);
  const std::string_view text = out.text().substr(start);
  // A change of the maps outdates every slot. Where processes come and go, their dead texts would
  // otherwise bring the whole buffer into memory.
  if (std::exchange(texts_as_of_, tasks_.map_changes()) != tasks_.map_changes()) texts_.Clear();
  if (texts_.size() + text.size() > kTextBytes) {
    texts_.Clear();
    std::ranges::fill(slots_, Slot{});
  }
  const auto mapping = tasks_.MappingAt(space.pid, address, space.time);
  slot = {.address = address,
          .map_changes = tasks_.map_changes(),
          .pid = space.pid,
          .text_offset = static_cast<std::uint32_t>(texts_.size()),
          .text_size = static_cast<std::uint32_t>(text.size()),
          .function = symbol.function->id & 0x7fffffff,
          .jit = mapping && mapping->image->kind() == Image::Kind::kAnonymous};
  texts_.Put(text);
}

}  // namespace auxreel

// A loop for stores whose addresses come from what it loads.
//
// Many virtual machines run with speculative store bypass disabled. No load may then begin until
// the addresses of all earlier stores are known, so such a loop takes a dozen cycles for each item,
// however little it does. Loading a few items before storing any pays that once for the group.
#pragma once

#include <array>
#include <cstddef>

namespace auxreel::pt {

// Calls `use(load(i))` for each i below `count`. Nothing that `use` writes may change a later load.
template <std::size_t kGroup, typename Load, typename Use>
void InGroups(std::size_t count, Load load, Use use) {
  std::size_t at = 0;
  for (; at + kGroup <= count; at += kGroup) {
    std::array<decltype(load(at)), kGroup> items;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kGroup; ++i) items[i] = load(at + i);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kGroup; ++i) use(items[i]);
  }
  for (; at < count; ++at) use(load(at));
}

}  // namespace auxreel::pt

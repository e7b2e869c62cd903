// Multiplicative hashing, for tables on hot paths.
#pragma once

#include <cstdint>

namespace auxreel {

// Spreads keys that lie close together. Only the upper bits of the result are well mixed.
constexpr std::uint64_t Scatter(std::uint64_t key) { return key * 0x9e37'79b9'7f4a'7c15; }

// Where an address of a process goes in a table of 2^bits slots.
constexpr std::uint64_t SlotOf(std::int32_t pid, std::uint64_t address, int bits) {
  return Scatter(address ^ (std::uint64_t{static_cast<std::uint32_t>(pid)} << 32)) >> (64 - bits);
}

}  // namespace auxreel

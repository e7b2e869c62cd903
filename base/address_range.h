#pragma once

#include <algorithm>
#include <cstdint>

namespace auxreel {

// Up to `end`, and without it.
struct AddressRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  [[nodiscard]] bool empty() const { return start >= end; }
  [[nodiscard]] bool Holds(std::uint64_t address) const {
    return start <= address && address < end;
  }

  // The part that is also in `other`.
  [[nodiscard]] AddressRange Within(const AddressRange& other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

}  // namespace auxreel

// How the decoder learns where functions are, since it reads no symbols itself.
#pragma once

#include <cstdint>
#include <functional>

namespace auxreel {

struct Mapping;

namespace pt {

struct Extent {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  [[nodiscard]] bool Holds(std::uint64_t address) const { return address - start < end - start; }
};

// The range around an address that is all one function, or an empty one if that is not known. Each
// address in the range must give the same range, since workers remember it. Any thread may call it.
using FunctionExtent = std::function<Extent(const Mapping&, std::uint64_t address)>;

}  // namespace pt
}  // namespace auxreel

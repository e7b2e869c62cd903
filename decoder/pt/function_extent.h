// How the decoder learns where functions are, since it reads no symbols itself.
#pragma once

#include <cstdint>
#include <functional>

#include "base/address_range.h"

namespace auxreel {

struct Mapping;

namespace pt {

// The range around an address that is all one function, or an empty one if that is not known. Each
// address in the range must give the same range, since workers remember it. Any thread may call it.
using FunctionExtent = std::function<AddressRange(const Mapping&, std::uint64_t address)>;

}  // namespace pt
}  // namespace auxreel

#pragma once

#include <cstdint>

#include "decoder/program/dwarf_file.h"

namespace auxreel {

// Whether the compiler has also copied the function that starts at `address` into a caller. That
// shows only within the function's own compilation unit.
bool IsAlsoInlined(const DwarfFile& dwarf, std::uint64_t address);

}  // namespace auxreel

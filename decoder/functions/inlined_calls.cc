#include "decoder/functions/inlined_calls.h"

#include <dwarf.h>

namespace auxreel {

// Such a function has an abstract entry, which its own code and each copy name as their origin
// (DWARF 5, 3.3.8).
bool IsAlsoInlined(const DwarfFile& dwarf, std::uint64_t address) {
  struct Search {
    std::uint64_t address;
    bool inlined = false;
  } search{address};
  const auto visit = [](Dwarf_Die* function, void* context) -> int {
    auto& wanted = *static_cast<Search*>(context);
    if (dwarf_haspc(function, wanted.address) <= 0) return DWARF_CB_OK;
    Dwarf_Attribute link;
    Dwarf_Die origin;
    const auto stop = [](Dwarf_Die*, void*) -> int { return DWARF_CB_ABORT; };
    wanted.inlined =
        dwarf_formref_die(dwarf_attr(function, DW_AT_abstract_origin, &link), &origin) != nullptr &&
        dwarf_func_inline_instances(&origin, stop, nullptr) == DWARF_CB_ABORT;
    return DWARF_CB_ABORT;
  };
  Dwarf_CU* unit = nullptr;
  for (Dwarf_Die top;
       dwarf_get_units(dwarf.handle(), unit, &unit, nullptr, nullptr, &top, nullptr) == 0;) {
    if (dwarf_haspc(&top, address) > 0) dwarf_getfuncs(&top, visit, &search, 0);
  }
  return search.inlined;
}

}  // namespace auxreel

#include "decoder/dwarf/form.h"

#include <dwarf.h>

namespace auxreel::dwarf {
namespace {

FormValue InPlace(std::uint64_t form, ByteSpan bytes) { return {form, bytes.size(), bytes.data()}; }

}  // namespace

FormValue ReadForm(Cursor& in, std::uint64_t form, const Format& format) {
  if (form == DW_FORM_indirect) form = in.Unsigned();
  switch (form) {
    case DW_FORM_flag_present:
    case DW_FORM_implicit_const:  // Its value is in the abbreviation.
      return {form};
    case DW_FORM_data1:
    case DW_FORM_ref1:
    case DW_FORM_flag:
    case DW_FORM_strx1:
    case DW_FORM_addrx1:
      return {form, in.Byte()};
    case DW_FORM_data2:
    case DW_FORM_ref2:
    case DW_FORM_strx2:
    case DW_FORM_addrx2:
      return {form, in.Read<std::uint16_t>()};
    case DW_FORM_strx3:
    case DW_FORM_addrx3:
      return {form, in.ThreeBytes()};
    case DW_FORM_data4:
    case DW_FORM_ref4:
    case DW_FORM_ref_sup4:
    case DW_FORM_strx4:
    case DW_FORM_addrx4:
      return {form, in.Read<std::uint32_t>()};
    case DW_FORM_data8:
    case DW_FORM_ref8:
    case DW_FORM_ref_sig8:
    case DW_FORM_ref_sup8:
      return {form, in.Read<std::uint64_t>()};
    case DW_FORM_addr:
      return {form, in.Fixed(format.address_size)};
    case DW_FORM_ref_addr:
      return {form, in.Fixed(format.version == 2 ? format.address_size : format.offset_size)};
    case DW_FORM_strp:
    case DW_FORM_line_strp:
    case DW_FORM_sec_offset:
    case DW_FORM_strp_sup:
    case DW_FORM_GNU_strp_alt:
    case DW_FORM_GNU_ref_alt:
      return {form, in.Fixed(format.offset_size)};
    case DW_FORM_udata:
    case DW_FORM_ref_udata:
    case DW_FORM_strx:
    case DW_FORM_addrx:
    case DW_FORM_loclistx:
    case DW_FORM_rnglistx:
    case DW_FORM_GNU_addr_index:
    case DW_FORM_GNU_str_index:
      return {form, in.Unsigned()};
    case DW_FORM_sdata:
      return {form, static_cast<std::uint64_t>(in.Signed())};
    case DW_FORM_string:
      return InPlace(form, AsBytes(in.TakeCString()));
    case DW_FORM_data16:
      return InPlace(form, in.Take(16));
    case DW_FORM_block1:
      return InPlace(form, in.Take(in.Byte()));
    case DW_FORM_block2:
      return InPlace(form, in.Take(in.Read<std::uint16_t>()));
    case DW_FORM_block4:
      return InPlace(form, in.Take(in.Read<std::uint32_t>()));
    case DW_FORM_block:
    case DW_FORM_exprloc:
      return InPlace(form, in.Take(in.Unsigned()));
    default:
      in.Invalidate();
      return {};
  }
}

}  // namespace auxreel::dwarf

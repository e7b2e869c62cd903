#include "decoder/dwarf/call_frames.h"

#include <dwarf.h>

#include <algorithm>
#include <utility>

namespace auxreel::dwarf {
namespace {

constexpr std::size_t kMaxCommons = 1 << 16;
constexpr std::size_t kMaxAugmentation = 8;

// Of a pointer's encoding, the part that says how its number is stored.
constexpr std::uint8_t kStorageMask = 0x0f;

}  // namespace

// Runs an entry's instructions up to an address (6.4.2). They never go back, and so cannot loop.
class CallFrames::Interpreter {
 public:
  Interpreter(const CallFrames& frames, const Description& entry, std::uint64_t address)
      : frames_(frames), common_(*entry.common), location_(entry.start), address_(address) {
    row_.signal_frame = common_.signal_frame;
  }

  std::optional<FrameRow> Run(ByteSpan instructions) {
    if (!RunPart(common_.instructions)) return std::nullopt;
    initial_ = row_.registers;
    return RunPart(instructions) ? std::optional(row_) : std::nullopt;
  }

 private:
  using enum RegisterRule::Kind;

  bool RunPart(ByteSpan instructions) {
    if (instructions.size() > kMaxInstructionBytes) return false;
    Cursor in(instructions);
    while (!in.rest().empty() && location_ <= address_) {
      const std::uint8_t opcode = in.Byte();
      const std::uint8_t operand = opcode & 0x3f;
      if (opcode >= DW_CFA_restore) {
        Restore(operand);
      } else if (opcode >= DW_CFA_offset) {
        Set(operand, {kAtOffset, Scaled(in.Unsigned())});
      } else if (opcode >= DW_CFA_advance_loc) {
        Advance(operand);
      } else if (!StepState(opcode, in) && !StepCfa(opcode, in)) {
        StepRegister(opcode, in);
      }
    }
    return in.ok();
  }

  // These two return whether the opcode is theirs.
  bool StepState(std::uint8_t opcode, Cursor& in) {
    switch (opcode) {
      case DW_CFA_nop:
        break;
      case DW_CFA_GNU_args_size:
        in.Unsigned();
        break;
      case DW_CFA_set_loc:
        location_ = frames_.ReadPointer(in, common_.pointer_encoding);
        break;
      case DW_CFA_advance_loc1:
      case DW_CFA_advance_loc2:
      case DW_CFA_advance_loc4:
        Advance(in.Fixed(1U << (opcode - DW_CFA_advance_loc1)));
        break;
      case DW_CFA_remember_state:
        if (remembered_.size() == kMaxRememberedStates) in.Invalidate();
        remembered_.push_back(row_);
        break;
      case DW_CFA_restore_state:
        if (remembered_.empty()) return false;
        row_ = remembered_.back();
        remembered_.pop_back();
        break;
      default:
        return false;
    }
    return true;
  }

  bool StepCfa(std::uint8_t opcode, Cursor& in) {
    const bool has_sign = opcode == DW_CFA_def_cfa_sf || opcode == DW_CFA_def_cfa_offset_sf;
    const bool both = opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf;
    const bool sets_register = both || opcode == DW_CFA_def_cfa_register;
    const bool sets_offset = both || has_sign || opcode == DW_CFA_def_cfa_offset;
    if (sets_register) {
      row_.cfa_register = in.Unsigned();
      row_.cfa_expression = {};
    }
    if (sets_offset) row_.cfa_offset = has_sign ? Scaled(in.Signed()) : in.Unsigned();
    if (opcode == DW_CFA_def_cfa_expression) row_.cfa_expression = in.Take(in.Unsigned());
    return sets_register || sets_offset || opcode == DW_CFA_def_cfa_expression;
  }

  void StepRegister(std::uint8_t opcode, Cursor& in) {
    const std::uint64_t number = in.Unsigned();
    switch (opcode) {
      case DW_CFA_restore_extended:
        return Restore(number);
      case DW_CFA_same_value:
        return Set(number, {kUnchanged});
      case DW_CFA_undefined:
        return Set(number, {kUndefined});
      case DW_CFA_offset_extended:
        return Set(number, {kAtOffset, Scaled(in.Unsigned())});
      case DW_CFA_offset_extended_sf:
        return Set(number, {kAtOffset, Scaled(in.Signed())});
      case DW_CFA_GNU_negative_offset_extended:
        return Set(number, {kAtOffset, -Scaled(in.Unsigned())});
      case DW_CFA_val_offset:
        return Set(number, {kIsOffset, Scaled(in.Unsigned())});
      case DW_CFA_val_offset_sf:
        return Set(number, {kIsOffset, Scaled(in.Signed())});
      case DW_CFA_register:
        return Set(number, {kInRegister, in.Unsigned()});
      case DW_CFA_expression:
        return Set(number, {kAtExpression, 0, in.Take(in.Unsigned())});
      case DW_CFA_val_expression:
        return Set(number, {kIsExpression, 0, in.Take(in.Unsigned())});
      default:
        return in.Invalidate();
    }
  }

  void Advance(std::uint64_t delta) { location_ += delta * common_.code_alignment; }

  [[nodiscard]] std::uint64_t Scaled(std::integral auto offset) const {
    return static_cast<std::uint64_t>(offset) * common_.data_alignment;
  }

  void Set(std::uint64_t number, const RegisterRule& rule) {
    if (number < kRegisterCount) row_.registers[number] = rule;
  }

  void Restore(std::uint64_t number) {
    if (number < kRegisterCount) row_.registers[number] = initial_[number];
  }

  const CallFrames& frames_;
  const Common& common_;
  std::uint64_t location_;
  const std::uint64_t address_;
  FrameRow row_;
  std::array<RegisterRule, kRegisterCount> initial_;
  std::vector<FrameRow> remembered_;
};

CallFrames::CallFrames(Kind kind, Bytes section, std::uint64_t address, std::uint8_t address_size)
    : kind_(kind), section_(std::move(section)), address_(address), address_size_(address_size) {
  for (Cursor in(section_); !in.rest().empty() && in.offset() <= UINT32_MAX;) {
    const auto offset = static_cast<std::uint32_t>(in.offset());
    // Some linkers leave the terminators of their inputs in the middle.
    if (in.TakeContribution().body.empty()) continue;
    const auto entry = Describe(offset);
    // A linker moves the entries of code that it has dropped to address 0.
    if (entry && entry->start != 0 && entry->size != 0 && entry->size <= UINT32_MAX) {
      entries_.push_back({entry->start, static_cast<std::uint32_t>(entry->size), offset});
    }
  }
  std::ranges::stable_sort(entries_, {}, &Entry::start);
}

const CallFrames::Entry* CallFrames::Find(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
  if (after == entries_.begin()) return nullptr;
  const Entry& entry = *std::prev(after);
  return address - entry.start < entry.size ? &entry : nullptr;
}

std::optional<FrameRow> CallFrames::RowAt(std::uint64_t address) const {
  const Entry* found = Find(address);
  const auto entry = found != nullptr ? Describe(found->offset) : std::nullopt;
  if (!entry) return std::nullopt;
  return Interpreter(*this, *entry, address).Run(entry->instructions);
}

std::optional<CallFrames::Description> CallFrames::Describe(std::uint64_t offset) const {
  const auto [body, offset_size] = Cursor(section_, false, offset).TakeContribution();
  Cursor in(body);
  // .eh_frame counts back from this field, and marks a common entry with 0 in place of all ones.
  const bool counts_back = kind_ == Kind::kEhFrame;
  const std::uint64_t link = in.Fixed(counts_back ? 4 : offset_size);
  if (!in.ok() || (counts_back && link == 0)) return std::nullopt;
  const auto place = static_cast<std::uint64_t>(body.data() - section_.data());
  const std::uint64_t common_offset = counts_back ? place - link : link;
  if (common_offset >= section_.size()) return std::nullopt;
  if (commons_.size() == kMaxCommons && !commons_.contains(common_offset)) return std::nullopt;
  const auto [common, added] = commons_.try_emplace(common_offset);
  if (added) common->second = ReadCommon(Cursor(section_, false, common_offset));
  if (!common->second) return std::nullopt;

  Description entry{&*common->second};
  entry.start = ReadPointer(in, entry.common->pointer_encoding);
  entry.size = ReadPointer(in, entry.common->pointer_encoding & kStorageMask);
  if (entry.common->has_augmentation_data) in.Skip(in.Unsigned());
  entry.instructions = in.rest();
  return in.ok() ? std::optional(entry) : std::nullopt;
}

std::optional<CallFrames::Common> CallFrames::ReadCommon(Cursor section) const {
  const auto [body, offset_size] = section.TakeContribution();
  if (body.size() > kMaxInstructionBytes) return std::nullopt;
  Cursor in(body);
  in.Skip(kind_ == Kind::kEhFrame ? 4 : offset_size);
  const std::uint8_t version = in.Byte();
  if (AsText(in.rest()).substr(0, kMaxAugmentation).find('\0') == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view augmentation = in.TakeCString();
  if (version >= 4) in.Skip(2);  // The sizes of an address and of a segment.
  Common common{.code_alignment = in.Unsigned(),
                .data_alignment = static_cast<std::uint64_t>(in.Signed()),
                .has_augmentation_data = augmentation.starts_with('z')};
  in.Unsigned();  // The register of the return address, which the architecture fixes.

  Cursor data(in.Take(common.has_augmentation_data ? in.Unsigned() : 0));
  for (const char letter : augmentation) {
    if (letter == 'R') common.pointer_encoding = data.Byte();
    if (letter == 'L') data.Skip(1);
    if (letter == 'P') ReadPointer(data, data.Byte() & kStorageMask);
    if (letter == 'S') common.signal_frame = true;
  }
  common.instructions = in.rest();
  return in.ok() && data.ok() ? std::optional(common) : std::nullopt;
}

std::uint64_t CallFrames::ReadPointer(Cursor& in, std::uint8_t encoding) const {
  const int relative_to = encoding & ~kStorageMask;
  if (in.rest().empty() || (relative_to != 0 && relative_to != DW_EH_PE_pcrel)) in.Invalidate();
  if (!in.ok()) return 0;
  const auto place = static_cast<std::uint64_t>(in.rest().data() - section_.data());
  std::uint64_t pointer = relative_to == DW_EH_PE_pcrel ? address_ + place : 0;
  switch (encoding & kStorageMask) {
    case DW_EH_PE_absptr:
      pointer += in.Fixed(address_size_);
      break;
    case DW_EH_PE_uleb128:
      pointer += in.Unsigned();
      break;
    case DW_EH_PE_sleb128:
      pointer += static_cast<std::uint64_t>(in.Signed());
      break;
    case DW_EH_PE_udata2:
      pointer += in.Read<std::uint16_t>();
      break;
    case DW_EH_PE_sdata2:
      pointer += static_cast<std::uint64_t>(in.Read<std::int16_t>());
      break;
    case DW_EH_PE_udata4:
      pointer += in.Read<std::uint32_t>();
      break;
    case DW_EH_PE_sdata4:
      pointer += static_cast<std::uint64_t>(in.Read<std::int32_t>());
      break;
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
      pointer += in.Read<std::uint64_t>();
      break;
    default:
      in.Invalidate();
  }
  return address_size_ == 4 ? pointer & UINT32_MAX : pointer;
}

}  // namespace auxreel::dwarf

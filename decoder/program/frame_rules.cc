#include "decoder/program/frame_rules.h"

#include <dwarf.h>

#include <algorithm>

#include "base/file.h"
#include "decoder/program/packed_sections.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKnownRules = 1 << 16;
constexpr std::size_t kMaxExpressionBytes = 64;

using Word = std::optional<std::uint64_t>;
using RuleKind = dwarf::RegisterRule::Kind;

Word Combine(unsigned operation, std::uint64_t a, std::uint64_t b) {
  switch (operation) {
    case DW_OP_plus:
      return a + b;
    case DW_OP_minus:
      return a - b;
    case DW_OP_mul:
      return a * b;
    case DW_OP_and:
      return a & b;
    case DW_OP_or:
      return a | b;
    case DW_OP_shl:
      return a << (b & 63);
    case DW_OP_shr:
      return a >> (b & 63);
    case DW_OP_ge:
      return static_cast<std::int64_t>(a) >= static_cast<std::int64_t>(b) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

// The operand of DW_OP_const1u to DW_OP_consts.
std::uint64_t ReadConstant(unsigned operation, dwarf::Cursor& in) {
  if (operation == DW_OP_constu) return in.Unsigned();
  if (operation == DW_OP_consts) return static_cast<std::uint64_t>(in.Signed());
  const unsigned size = 1U << (operation - DW_OP_const1u) / 2;
  const std::uint64_t sign = (operation & 1) != 0 ? std::uint64_t{1} << (8 * size - 1) : 0;
  return (in.Fixed(size) ^ sign) - sign;
}

// Runs the part of DWARF's expression language (2.5) that compilers, linkers and libraries use for
// frames. That has no jumps, so every expression ends.
class Evaluator {
 public:
  Evaluator(const FrameRegisters& frame, const StackCopy& stack) : frame_(frame), stack_(stack) {}

  // `first` is on the stack to begin with.
  Word ValueOf(ByteSpan expression, Word first = std::nullopt) {
    if (expression.size() > kMaxExpressionBytes) return std::nullopt;
    depth_ = 0;
    if (first) values_[depth_++] = *first;
    for (dwarf::Cursor in(expression); !in.rest().empty();) {
      const unsigned operation = in.Byte();
      if (operation == DW_OP_drop) {
        Pop();
      } else if (const Word result = Run(operation, in); result && in.ok()) {
        values_[depth_++] = *result;
      } else {
        return std::nullopt;
      }
    }
    return Pop();
  }

  [[nodiscard]] Word Register(std::uint64_t number, std::integral auto offset) const {
    if (number >= frame_.values.size() || !frame_.values[number]) return std::nullopt;
    return *frame_.values[number] + static_cast<std::uint64_t>(offset);
  }

  // The value that a rule gives, or the address of that.
  Word ResultOf(const dwarf::RegisterRule& rule, Word cfa) {
    if (rule.kind == RuleKind::kInRegister) return Register(rule.number, 0);
    if (rule.kind == RuleKind::kAtExpression || rule.kind == RuleKind::kIsExpression) {
      return ValueOf(rule.expression, cfa);
    }
    return cfa ? Word(*cfa + rule.number) : std::nullopt;
  }

 private:
  Word Pop() { return depth_ > 0 ? Word(values_[--depth_]) : std::nullopt; }

  Word Run(unsigned operation, dwarf::Cursor& in) {
    if (operation == DW_OP_bregx) {
      const std::uint64_t number = in.Unsigned();
      return Register(number, in.Signed());
    }
    if (operation >= DW_OP_breg0 && operation <= DW_OP_breg31) {
      return Register(operation - DW_OP_breg0, in.Signed());
    }
    if (operation >= DW_OP_lit0 && operation <= DW_OP_lit31) return operation - DW_OP_lit0;
    if (operation >= DW_OP_const1u && operation <= DW_OP_consts) return ReadConstant(operation, in);

    const Word top = Pop();
    if (!top) return std::nullopt;
    if (operation == DW_OP_plus_uconst) return *top + in.Unsigned();
    if (operation == DW_OP_deref) return stack_.WordAt(*top);
    const Word below = Pop();
    return below ? Combine(operation, *below, *top) : std::nullopt;
  }

  const FrameRegisters& frame_;
  const StackCopy& stack_;
  std::array<std::uint64_t, kMaxExpressionBytes + 1> values_;  // An operation adds one at most.
  std::size_t depth_ = 0;
};

// Narrows `bounds` to the entry around `address`, or else to the gap between two.
void NarrowToEntry(const dwarf::CallFrames& frames, std::uint64_t address,
                   FrameRules::Bounds& bounds) {
  using Entry = dwarf::CallFrames::Entry;
  const auto after = std::ranges::upper_bound(frames.entries(), address, {}, &Entry::start);
  if (after != frames.entries().end()) bounds.end = std::min(bounds.end, after->start);
  if (after == frames.entries().begin()) return;
  const Entry& entry = *std::prev(after);
  bounds.described = address - entry.start < entry.size;
  bounds.start = std::max(bounds.start, entry.start + (bounds.described ? 0 : entry.size));
  if (bounds.described) bounds.end = std::min(bounds.end, entry.start + entry.size);
}

// Go's functions save no register, and their table has the size of the frame. Unlike their DWARF,
// it also has the names that tell where a stack ends.
std::optional<dwarf::FrameRow> GoRowAt(const GoTable& table, std::uint64_t address,
                                       const SpecialRegisters& special) {
  constexpr std::array<std::string_view, 6> kOutermost{"runtime.goexit", "runtime.rt0_go",
                                                       "runtime.mstart", "runtime.clone",
                                                       "runtime.mcall",  "runtime.morestack"};
  // Their callers are on another stack.
  constexpr std::array<std::string_view, 4> kSwitching{"runtime.systemstack", "runtime.asmcgocall",
                                                       "runtime.nanotime1", "runtime.walltime"};
  const auto function = table.Find(address);
  if (!function || std::ranges::count(kSwitching, function->name) > 0) return std::nullopt;
  const auto size = table.ValueAt(*function, GoTable::Column::kFrameSize, address);
  if (size.value_or(-1) < 0) return std::nullopt;
  const std::uint64_t word = special.word_size;
  dwarf::FrameRow row{.cfa_register = special.stack_pointer,
                      .cfa_offset = static_cast<std::uint64_t>(*size) + word};
  const bool outermost = std::ranges::count(kOutermost, function->name) > 0;
  row.registers[special.address] = {outermost ? RuleKind::kUndefined : RuleKind::kAtOffset, -word};
  return row;
}

}  // namespace

std::optional<std::uint64_t> StackCopy::WordAt(std::uint64_t address) const {
  const std::uint64_t at = address - start;
  if (at >= bytes.size() || bytes.size() - at < word_size) {
    overrun |= address >= start;
    return std::nullopt;
  }
  return word_size == 8 ? Load<std::uint64_t>(&bytes[at]) : Load<std::uint32_t>(&bytes[at]);
}

FrameRule::FrameRule(const dwarf::FrameRow& row, const SpecialRegisters& special)
    : cfa_register_(row.cfa_register),
      cfa_offset_(row.cfa_offset),
      cfa_expression_(row.cfa_expression),
      stack_pointer_(special.stack_pointer),
      signal_frame_(row.signal_frame) {
  for (unsigned number = 0; number <= special.address; ++number) {
    const dwarf::RegisterRule& rule = row.registers[number];
    if (rule.kind == RuleKind::kUnchanged || rule.kind == RuleKind::kUndefined) continue;
    saved_.emplace_back(number, rule);
    outermost_ = number != special.address;
  }
}

FrameRule FrameRule::OfFixedFrame(unsigned words, const SpecialRegisters& special) {
  const std::uint64_t word = special.word_size;
  dwarf::FrameRow row{.cfa_register = special.stack_pointer, .cfa_offset = (words + 1) * word};
  row.registers[special.address] = {RuleKind::kAtOffset, -word};
  return {row, special};
}

FrameRegisters FrameRule::Apply(const FrameRegisters& frame, const StackCopy& stack) const {
  Evaluator evaluator(frame, stack);
  const Word cfa = cfa_expression_.empty() ? evaluator.Register(cfa_register_, cfa_offset_)
                                           : evaluator.ValueOf(cfa_expression_);
  FrameRegisters caller = frame;
  caller.values[stack_pointer_] = cfa;
  for (const auto& [number, rule] : saved_) {
    const Word result = evaluator.ResultOf(rule, cfa);
    const bool is_place = rule.kind == RuleKind::kAtOffset || rule.kind == RuleKind::kAtExpression;
    // In an epilogue, the rule for a register that has been popped still points below the stack.
    if (is_place && result && *result < stack.start) continue;
    caller.values[number] = is_place && result ? stack.WordAt(*result) : result;
  }
  return caller;
}

FrameRules::FrameRules(int fd) {
  using enum dwarf::CallFrames::Kind;
  const auto elf = ElfFile::Open(fd);
  if (!elf || (elf->header().e_machine != EM_X86_64 && elf->header().e_machine != EM_386)) return;
  if (elf->header().e_machine == EM_386) special_ = kSpecial32;
  segments_ = elf->Loads();
  const std::uint8_t address_size = elf->is_64_bit() ? 8 : 4;
  dwarf::Allowance allowance(std::min(elf->MaxUnpackedSize(), ElfFile::kMaxSectionSize));
  const Extent place = EhFrameOf(*elf);
  if (const auto address = segments_.AddressOf(place.offset);
      address && allowance.Spend(place.size)) {
    eh_frame_ = {kEhFrame, ReadRange(fd, place.offset, place.size), *address, address_size};
  }
  for (const char* name : {".debug_frame", ".zdebug_frame"}) {
    if (const auto section = elf->FindSection(name)) {
      debug_frame_ = {kDebugFrame, ReadSection(*elf, *section, allowance), 0, address_size};
    }
  }
  go_ = GoTable::Read(*elf);
  for (const ElfFile::Section& section : elf->Sections()) {
    constexpr std::size_t kMaxStubSections = 8;
    if (section.HoldsStubs() && stubs_.size() < kMaxStubSections) {
      stubs_.push_back({section.header.sh_offset, section.header.sh_size});
    }
  }
}

std::optional<dwarf::FrameRow> FrameRules::RowAt(std::uint64_t offset) const {
  const auto address = segments_.AddressOf(offset);
  if (!address) return std::nullopt;
  const auto row = eh_frame_.RowAt(*address);
  if (!row && go_ && go_->Find(*address)) return GoRowAt(*go_, *address, special_);
  return row ? row : debug_frame_.RowAt(*address);
}

const FrameRule* FrameRules::At(std::uint64_t offset) {
  if (known_.size() == kMaxKnownRules) known_.clear();
  const auto [known, added] = known_.try_emplace(offset);
  std::optional<FrameRule>& rule = known->second;
  if (!added) return rule ? &*rule : nullptr;
  const auto holds_it = [&](const Extent& stubs) { return stubs.Holds(offset); };
  if (const auto row = RowAt(offset)) return &rule.emplace(*row, special_);
  // lld and mold do not describe their stubs, which leave the stack alone once they are bound.
  if (std::ranges::none_of(stubs_, holds_it)) return nullptr;
  return &rule.emplace(FrameRule::OfFixedFrame(0, special_));
}

FrameRules::Bounds FrameRules::BoundsAt(std::uint64_t offset) const {
  const auto address = segments_.AddressOf(offset);
  const GElf_Phdr* segment = address ? segments_.Holding(*address) : nullptr;
  if (segment == nullptr) return {offset, offset + 1};
  Bounds bounds{segment->p_vaddr, segment->p_vaddr + segment->p_filesz};
  NarrowToEntry(eh_frame_, *address, bounds);
  if (!bounds.described) NarrowToEntry(debug_frame_, *address, bounds);
  return {offset - (*address - bounds.start), offset + (bounds.end - *address), bounds.described};
}

bool FrameRules::BeginsInsideFrame(std::uint64_t start) const {
  const auto row = RowAt(start);
  return row && !row->signal_frame && row->cfa_expression.empty() &&
         (row->cfa_register != special_.stack_pointer || row->cfa_offset != special_.word_size);
}

}  // namespace auxreel

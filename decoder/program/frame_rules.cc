#include "decoder/program/frame_rules.h"

#include <dwarf.h>

#include <cstdlib>
#include <span>

#include "base/file.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKnownRules = 1 << 16;
constexpr std::size_t kMaxOperations = 32;

using Value = std::optional<std::uint64_t>;

Value Combine(unsigned operation, std::uint64_t a, std::uint64_t b) {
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

// Runs the part of DWARF's expression language that compilers, linkers and libraries use for
// frames.
class Evaluator {
 public:
  Evaluator(const FrameRegisters& frame, const StackCopy& stack) : frame_(frame), stack_(stack) {}

  Value ValueOf(std::span<const Dwarf_Op> expression) {
    depth_ = 0;
    for (const Dwarf_Op& operation : expression) {
      if (operation.atom == DW_OP_drop) {
        Pop();
      } else if (const Value result = Run(operation)) {
        values_[depth_++] = *result;
      } else {
        return std::nullopt;
      }
    }
    return Pop();
  }

  // What is in the place that `expression` describes.
  Value ContentOf(std::span<const Dwarf_Op> expression) {
    const Dwarf_Op& last = expression.back();
    if (last.atom == DW_OP_regx) return Register(last.number, 0);
    if (last.atom == DW_OP_stack_value) return ValueOf(expression.first(expression.size() - 1));
    const Value address = ValueOf(expression);
    return address ? stack_.WordAt(*address) : std::nullopt;
  }

  Value cfa;

 private:
  Value Pop() { return depth_ > 0 ? Value(values_[--depth_]) : std::nullopt; }

  [[nodiscard]] Value Register(std::uint64_t number, std::uint64_t offset) const {
    if (number >= FrameRegisters::kCount || !frame_.values[number]) return std::nullopt;
    return *frame_.values[number] + offset;
  }

  Value Run(const Dwarf_Op& operation) {
    const unsigned atom = operation.atom;
    if (atom == DW_OP_call_frame_cfa) return cfa;
    if (atom == DW_OP_bregx) return Register(operation.number, operation.number2);
    if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
      return Register(atom - DW_OP_breg0, operation.number);
    }
    if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) return atom - DW_OP_lit0;
    if (atom >= DW_OP_const1u && atom <= DW_OP_consts) return operation.number;

    const Value top = Pop();
    if (!top) return std::nullopt;
    if (atom == DW_OP_plus_uconst) return *top + operation.number;
    if (atom == DW_OP_deref) return stack_.WordAt(*top);
    const Value below = Pop();
    return below ? Combine(atom, *below, *top) : std::nullopt;
  }

  const FrameRegisters& frame_;
  const StackCopy& stack_;
  std::array<std::uint64_t, kMaxOperations> values_;
  std::size_t depth_ = 0;
};

}  // namespace

std::optional<std::uint64_t> StackCopy::WordAt(std::uint64_t address) const {
  const std::uint64_t at = address - start;
  if (at >= bytes.size() || bytes.size() - at < word_size) {
    overrun |= address >= start;
    return std::nullopt;
  }
  return word_size == 8 ? Load<std::uint64_t>(&bytes[at]) : Load<std::uint32_t>(&bytes[at]);
}

std::optional<FrameRule> FrameRule::Read(Dwarf_CFI* cfi, std::uint64_t address,
                                         unsigned stack_pointer) {
  Dwarf_Frame* frame = nullptr;
  if (dwarf_cfi_addrframe(cfi, address, &frame) != 0) return std::nullopt;
  const std::unique_ptr<Dwarf_Frame, void (*)(void*)> owner(frame, &std::free);

  FrameRule rule;
  rule.stack_pointer_ = stack_pointer;
  const int return_address = dwarf_frame_info(frame, nullptr, nullptr, &rule.signal_frame_);
  Dwarf_Op* operations = nullptr;
  std::size_t count = 0;
  if (dwarf_frame_cfa(frame, &operations, &count) != 0 || count > kMaxOperations)
    return std::nullopt;
  rule.cfa_.assign(operations, operations + count);

  for (int number = 0; number < int{FrameRegisters::kCount}; ++number) {
    std::array<Dwarf_Op, 3> room{};
    if (dwarf_frame_register(frame, number, room.data(), &operations, &count) != 0) continue;
    // A register without a rule keeps its value. libdw's defaults for x86-64 say so of too few.
    if (count == 0 && number == return_address) rule.outermost_ = true;
    if (count == 0 || count > kMaxOperations) continue;
    rule.saved_.emplace_back(number, Expression(operations, operations + count));
  }
  return rule;
}

FrameRegisters FrameRule::Apply(const FrameRegisters& frame, const StackCopy& stack) const {
  Evaluator evaluator(frame, stack);
  evaluator.cfa = evaluator.ValueOf(cfa_);
  FrameRegisters caller = frame;
  caller.values[stack_pointer_] = evaluator.cfa;
  for (const auto& [number, expression] : saved_) {
    const Value value = evaluator.ContentOf(expression);
    // In an epilogue, the rule for a register that has been popped still points below the stack.
    const Value place = value ? value : evaluator.ValueOf(expression);
    if (value || !place || *place >= stack.start) caller.values[number] = value;
  }
  return caller;
}

FrameRules::FrameRules(int fd, FileOpener& opener, std::int32_t pid) {
  auto elf = ElfFile::Open(fd);
  if (!elf || (elf->header().e_machine != EM_X86_64 && elf->header().e_machine != EM_386)) return;
  elf_ = *std::move(elf);
  segments_ = elf_->Loads();
  const std::vector<ElfFile::Section> sections = elf_->Sections();
  bool has_eh_frame = false;
  for (const ElfFile::Section& section : sections) {
    if (section.name == ".debug_frame" && !dwarf_) dwarf_ = DwarfFile::Read(fd, opener, pid);
    if (!section.name.starts_with(".eh_frame")) continue;
    if (section.header.sh_size > ElfFile::kMaxSectionSize) return;
    bytes_ += section.header.sh_size;
    const char* name =
        elf_strptr(elf_->handle(), elf_->header().e_shstrndx, section.header.sh_name);
    has_eh_frame |= name != nullptr && name == std::string_view(".eh_frame");
  }
  if (dwarf_) bytes_ += dwarf_->bytes();
  // Where libdw finds no such section it reads the whole file, and libelf then leaks every section
  // that it had read before.
  const bool whole = sections.empty() && FileSize(fd) <= ElfFile::kMaxSectionSize;
  if (whole) bytes_ += FileSize(fd);
  if (has_eh_frame || whole) {
    eh_frame_.reset(dwarf_getcfi_elf(elf_->handle()));
  }
  elf_cntl(elf_->handle(), ELF_C_FDDONE);
}

const FrameRule* FrameRules::At(std::uint64_t offset) {
  if (known_.size() == kMaxKnownRules) known_.clear();
  const auto [known, added] = known_.try_emplace(offset);
  std::optional<FrameRule>& rule = known->second;
  if (const auto address = added ? segments_.AddressOf(offset) : std::nullopt) {
    const unsigned stack_pointer =
        (elf_->header().e_machine == EM_386 ? kSpecial32 : kSpecial64).stack_pointer;
    rule = FrameRule::Read(eh_frame_.get(), *address, stack_pointer);
    if (!rule && dwarf_)
      rule = FrameRule::Read(dwarf_getcfi(dwarf_->handle()), *address, stack_pointer);
  }
  return rule ? &*rule : nullptr;
}

}  // namespace auxreel

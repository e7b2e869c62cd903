#include "decoder/functions/control_flow.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "base/file.h"
#include "decoder/functions/jump_table.h"

namespace auxreel {
namespace {

using Kind = X86Instruction::Kind;

constexpr std::uint64_t kMaxFunctionSize = 1 << 20;
constexpr std::uint64_t kMaxCalleeSize = 16 << 10;
constexpr std::uint64_t kMaxTableEntries = 4096;
constexpr std::size_t kMaxParts = 8;
constexpr int kMaxPrologue = 16;  // Instructions.

// Of the C library and the C++ runtime.
constexpr std::array<std::string_view, 23> kNeverReturning{
    "abort",          "exit",           "_exit",          "_Exit",
    "quick_exit",     "pthread_exit",   "thrd_exit",      "err",
    "errx",           "verr",           "verrx",          "longjmp",
    "_longjmp",       "siglongjmp",     "__longjmp_chk",  "__stack_chk_fail",
    "__chk_fail",     "__assert_fail",  "__cxa_throw",    "__cxa_rethrow",
    "__cxa_bad_cast", "_Unwind_Resume", "_ZSt9terminatev"};

bool HasReturn(const ControlFlow& flow) {
  return std::ranges::any_of(flow.steps,
                             [](const auto& step) { return step.second.kind == Kind::kReturn; });
}

}  // namespace

// One pass over a function. It notes the addresses in it that the code uses as data, and does not
// run on into those that it knows of.
class CodeFollower::Walk {
 public:
  Walk(CodeFollower& follower, std::uint64_t entry, std::uint64_t size, bool into_callees,
       std::set<std::uint64_t>& data)
      : follower_(follower), entry_(entry), into_callees_(into_callees), data_(data) {
    parts_[entry] = follower.ReadCode(entry, std::min(size, kMaxFunctionSize));
    flow_.may_end_elsewhere = size > kMaxFunctionSize;
  }

  ControlFlow Run() && {
    paths_.push_back({entry_, {}});
    while (!paths_.empty()) {
      Path path = paths_.back();
      paths_.pop_back();
      for (bool jumped = true; Step(path, jumped); jumped = false) {
      }
    }
    const auto overlap = std::ranges::adjacent_find(
        flow_.steps, [](const auto& one, const auto& next) { return one.second.end > next.first; });
    if (overlap != flow_.steps.end()) return {.may_end_elsewhere = true};
    if (into_callees_ && !flow_.may_end_elsewhere) flow_.may_end_elsewhere = RestMayEndCall();
    return std::move(flow_);
  }

 private:
  struct Path {
    std::uint64_t at = 0;
    JumpTableTracker registers;
  };

  // False where the path ends.
  bool Step(Path& path, bool jumped) {
    if (flow_.steps.contains(path.at)) return false;
    const auto instruction = Decode(path.at);
    if (!instruction || IsData(*instruction, jumped)) return LoseTrack();
    const Kind kind = instruction->kind();
    const auto target = instruction->Target();
    flow_.steps[path.at] = {instruction->end(), kind, target, instruction->BearsProbe()};
    NoteData(*instruction);
    path.at = instruction->end();

    if (kind == Kind::kBranch) {
      JumpTableTracker taken = path.registers;
      taken.PassBranch(*instruction, true);
      JumpTo(*target, taken);
      path.registers.PassBranch(*instruction, false);
      return true;
    }
    if (kind == Kind::kJump && target) JumpTo(*target, path.registers);
    if (kind == Kind::kJump && !target) JumpThroughTable(*instruction, path.registers);
    path.registers.Pass(*instruction);
    return kind == Kind::kPlain || (kind == Kind::kCall && ComesBack(*instruction));
  }

  bool LoseTrack() {
    flow_.may_end_elsewhere = true;
    return false;
  }

  void JumpTo(std::uint64_t target, const JumpTableTracker& registers) {
    if (IsOwn(target)) {
      paths_.push_back({target, registers});
    } else if (!follower_.IsNamedAsNeverReturning(target)) {
      LoseTrack();
    }
  }

  void JumpThroughTable(const X86Instruction& jump, const JumpTableTracker& registers) {
    const auto table = registers.TableOf(jump);
    const auto targets = table ? TargetsIn(*table) : std::set<std::uint64_t>();
    if (targets.empty() || !std::ranges::all_of(targets, [&](auto at) { return IsOwn(at); })) {
      LoseTrack();
      return;
    }
    for (const std::uint64_t target : targets) paths_.push_back({target, registers});
  }

  // None if the program may change them.
  [[nodiscard]] std::set<std::uint64_t> TargetsIn(const JumpTable& table) const {
    const LoadSegments& segments = follower_.symbols_.segments;
    const GElf_Phdr* segment = segments.Holding(table.address);
    const auto offset = segments.OffsetOf(table.address);
    if (!offset || (segment->p_flags & PF_W) != 0 || table.count > kMaxTableEntries) return {};
    const std::size_t size = table.relative || follower_.header_.e_machine == EM_386 ? 4 : 8;
    const Bytes entries = ReadRange(follower_.file_, *offset, size * table.count);
    std::set<std::uint64_t> targets;
    for (std::size_t at = 0; at + size <= entries.size(); at += size) {
      targets.insert(table.relative ? table.address + static_cast<std::uint64_t>(
                                                          Load<std::int32_t>(&entries[at]))
                     : size == 4    ? Load<std::uint32_t>(&entries[at])
                                    : Load<std::uint64_t>(&entries[at]));
    }
    return targets;
  }

  // Where it is not known whether the callee returns, only a compiler's code is trusted to go on:
  // compilers for x86 put no data between instructions. Assembly can have frame information too,
  // and a callee that can return need not do so here; so a label after the call, which no compiler
  // makes, is taken for a table's unless a jump leads to it.
  bool ComesBack(const X86Instruction& call) {
    const auto target = call.Target();
    if (CodeAt(call.end()).empty()) return false;
    if (target == call.end()) return true;  // 32-bit code finds its own address so.
    const auto named = target ? target : call.AddressIn(call.operands[0]);  // Or a slot of the GOT.
    if (named && follower_.IsNamedAsNeverReturning(*named)) return false;
    if (follower_.IsLabelled(call.end())) return LoseTrack();
    if (target && *target != entry_ && !CodeAt(*target).empty()) return LoseTrack();
    const Returns returns = target && into_callees_ ? follower_.Judge(*target) : Returns::kUnknown;
    if (returns != Returns::kUnknown) return returns == Returns::kYes;
    return follower_.IsCompiled(call.end()) || LoseTrack();
  }

  void NoteData(const X86Instruction& instruction) {
    for (const ZydisDecodedOperand& operand : instruction.Operands()) {
      std::optional<std::uint64_t> address = instruction.AddressIn(operand);
      if (operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operand.imm.is_relative == 0) {
        address = operand.imm.value.u;
      }
      const bool relative =
          operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base == ZYDIS_REGISTER_RIP;
      if (address && (relative || follower_.header_.e_type == ET_EXEC) && *address != entry_ &&
          !CodeAt(*address).empty()) {
        data_.insert(*address);
      }
    }
  }

  // A label whose address is taken is code if a jump leads to it.
  [[nodiscard]] bool IsData(const X86Instruction& instruction, bool jumped) const {
    const auto used = data_.lower_bound(instruction.address + (jumped ? 1 : 0));
    if (used != data_.end() && *used < instruction.end()) return true;
    const SymbolTable::Entry* symbol = follower_.symbols_.table.Find(instruction.address);
    return symbol != nullptr && symbol->type == SymbolTable::Type::kData;
  }

  // Takes in a cold part when it is first jumped to.
  bool IsOwn(std::uint64_t address) {
    if (!CodeAt(address).empty()) return true;
    const SymbolTable& table = follower_.symbols_.table;
    const SymbolTable::Entry* symbol = table.Find(address);
    if (symbol == nullptr || parts_.size() == kMaxParts ||
        table.NameOf(*symbol).find(".cold") == std::string_view::npos) {
      return false;
    }
    parts_.try_emplace(symbol->start,
                       follower_.ReadCode(symbol->start, std::min(symbol->size, kMaxFunctionSize)));
    return !CodeAt(address).empty();
  }

  // Handlers of exceptions are reached only by the unwinder. What was not reached gets no probe,
  // and is read here only to learn whether a call could end in it.
  bool RestMayEndCall() {
    for (std::set<std::uint64_t> done; done.size() < parts_.size();) {
      const auto& [start, code] = *std::ranges::find_if(
          parts_, [&](const auto& part) { return !done.contains(part.first); });
      done.insert(start);
      for (std::uint64_t at = start; at - start < code.size();) {
        if (const auto step = flow_.steps.find(at); step != flow_.steps.end()) {
          at = step->second.end;
          continue;
        }
        const auto instruction = Decode(at);
        if (!instruction || MayEndCall(*instruction)) return true;
        at = instruction->end();
      }
    }
    return false;
  }

  bool MayEndCall(const X86Instruction& instruction) {
    const Kind kind = instruction.kind();
    if (kind != Kind::kJump && kind != Kind::kBranch) return kind == Kind::kReturn;
    const auto target = instruction.Target();
    return !target || !IsOwn(*target);
  }

  [[nodiscard]] ByteSpan CodeAt(std::uint64_t address) const {
    for (const auto& [start, code] : parts_) {
      if (address - start < code.size()) return ByteSpan(code).subspan(address - start);
    }
    return {};
  }

  [[nodiscard]] std::optional<X86Instruction> Decode(std::uint64_t address) const {
    return X86Instruction::Decode(CodeAt(address), address,
                                  follower_.header_.e_machine == EM_X86_64);
  }

  CodeFollower& follower_;
  const std::uint64_t entry_;
  const bool into_callees_;
  std::set<std::uint64_t>& data_;
  std::map<std::uint64_t, Bytes> parts_;  // The function's own code, by address.
  std::vector<Path> paths_;
  ControlFlow flow_;
};

CodeFollower::CodeFollower(int file, const ElfSymbols& symbols, HasFrameRule has_frame_rule)
    : file_(file), symbols_(symbols), has_frame_rule_(std::move(has_frame_rule)) {
  if (const auto elf = ElfFile::Open(file)) header_ = elf->header();
}

// Data may be passed before the instruction that uses it is, so a pass that finds some is repeated.
// The second reaches no more than the first did, and finds no other.
ControlFlow CodeFollower::Follow(std::uint64_t start, std::uint64_t size, bool into_callees) {
  std::set<std::uint64_t> data;
  ControlFlow flow = Walk(*this, start, size, into_callees, data).Run();
  return data.empty() ? flow : Walk(*this, start, size, into_callees, data).Run();
}

std::optional<X86Instruction> CodeFollower::InstructionAt(std::uint64_t address) const {
  return X86Instruction::Decode(ReadCode(address, ZYDIS_MAX_INSTRUCTION_LENGTH), address,
                                header_.e_machine == EM_X86_64);
}

bool CodeFollower::IsCompiled(std::uint64_t address) const {
  const auto offset = symbols_.segments.OffsetOf(address);
  return offset && has_frame_rule_(*offset);
}

bool CodeFollower::IsLabelled(std::uint64_t address) const {
  constexpr std::uint64_t kMaxPadding = 4096;
  for (std::uint64_t at = address; at - address < kMaxPadding;) {
    const SymbolTable::Entry* symbol = symbols_.table.Find(at);
    if (symbol != nullptr && symbol->start == at) return true;
    const auto instruction = InstructionAt(at);
    if (!instruction || instruction->info.mnemonic != ZYDIS_MNEMONIC_NOP) break;
    at = instruction->end();
  }
  return false;
}

Bytes CodeFollower::ReadCode(std::uint64_t address, std::uint64_t size) const {
  const GElf_Phdr* segment = symbols_.segments.Holding(address);
  const auto offset = symbols_.segments.OffsetOf(address);
  const bool x86 = header_.e_machine == EM_X86_64 || header_.e_machine == EM_386;
  if (!x86 || !offset || (segment->p_flags & PF_X) == 0) return {};
  return ReadRange(file_, *offset, std::min(size, segment->p_vaddr + segment->p_filesz - address));
}

bool CodeFollower::IsNamedAsNeverReturning(std::uint64_t address) const {
  const SymbolTable& table = symbols_.got_slots.Find(address) != nullptr ? symbols_.got_slots
                             : symbols_.stubs.Find(address) != nullptr   ? symbols_.stubs
                                                                         : symbols_.table;
  const SymbolTable::Entry* symbol = table.Find(address);
  if (symbol == nullptr || symbol->start != address) return false;
  const std::string_view versioned = table.NameOf(*symbol);
  const std::string_view name = versioned.substr(0, versioned.find('@'));
  return std::ranges::count(kNeverReturning, name) > 0 ||
         (name.starts_with("_ZSt") && name.find("__throw_") != std::string_view::npos);
}

// As a function does whose arguments follow the call, and that returns past them.
bool CodeFollower::TakesItsReturnAddress(std::uint64_t address) const {
  std::int64_t pushed = 0;
  for (int count = 0; count < kMaxPrologue; ++count) {
    const auto instruction = InstructionAt(address);
    if (!instruction || instruction->kind() != Kind::kPlain) return false;
    const ZydisInstructionCategory category = instruction->info.meta.category;
    if (category == ZYDIS_CATEGORY_POP && pushed == 0) return true;
    for (const ZydisDecodedOperand& operand : instruction->Operands()) {
      if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY &&
          operand.visibility == ZYDIS_OPERAND_VISIBILITY_EXPLICIT &&
          (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
          RegisterNumber(operand.mem.base) == kStackPointerNumber &&
          operand.mem.disp.value == pushed) {
        return true;
      }
    }
    if (category == ZYDIS_CATEGORY_PUSH || category == ZYDIS_CATEGORY_POP) {
      pushed += (category == ZYDIS_CATEGORY_PUSH ? 1 : -1) * instruction->info.stack_width / 8;
    } else if (instruction->WritesStackPointer()) {
      return false;
    }
    address = instruction->end();
  }
  return false;
}

CodeFollower::Returns CodeFollower::Judge(std::uint64_t callee) {
  const auto [known, added] = callees_.try_emplace(callee, Returns::kUnknown);
  if (!added || symbols_.stubs.Find(callee) != nullptr) return known->second;
  if (TakesItsReturnAddress(callee)) return known->second = Returns::kNever;
  const SymbolTable::Entry* symbol = symbols_.table.Find(callee);
  if (symbol == nullptr || symbol->start != callee || symbol->size > kMaxCalleeSize) {
    return Returns::kUnknown;
  }
  const ControlFlow flow = Follow(callee, symbol->size, /*into_callees=*/false);
  return known->second = HasReturn(flow)          ? Returns::kYes
                         : flow.may_end_elsewhere ? Returns::kUnknown
                                                  : Returns::kNever;
}

}  // namespace auxreel

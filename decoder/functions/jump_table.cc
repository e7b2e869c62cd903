#include "decoder/functions/jump_table.h"

#include <utility>

namespace auxreel {
namespace {

constexpr int kRegisterScale = -1;

// What a call may change: all but RBX, RSP, RBP and R12 to R15.
constexpr std::array<std::size_t, 9> kScratchRegisters{0, 1, 2, 6, 7, 8, 9, 10, 11};

}  // namespace

void JumpTableTracker::Pass(const X86Instruction& instruction) {
  const auto& operands = instruction.operands;
  if (instruction.info.mnemonic == ZYDIS_MNEMONIC_CMP &&
      operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    compared_ = {PlaceOf(instruction, operands[0]), operands[1].imm.value.u};
    return;
  }
  const Value result = ResultOf(instruction);
  for (const ZydisDecodedOperand& operand : instruction.Operands()) {
    if ((operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) continue;
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
      const Place place = PlaceOf(instruction, operand);
      if (index_in_memory_ && index_in_memory_->place == place) index_in_memory_.reset();
      if (compared_ && compared_->place == place) compared_.reset();
    } else if (const auto number = RegisterNumber(operand.reg.value)) {
      Forget(*number);
    } else if (ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_FLAGS) {
      compared_.reset();
    }
  }
  if (instruction.kind() == X86Instruction::Kind::kCall) {
    for (const std::size_t number : kScratchRegisters) Forget(number);
    compared_ = index_in_memory_ = std::nullopt;
  }
  if (result.kind == Value::Kind::kUnknown) return;
  if (const auto number = RegisterNumber(operands[0].reg.value)) registers_[*number] = result;
}

void JumpTableTracker::PassBranch(const X86Instruction& branch, bool taken) {
  const ZydisMnemonic name = branch.info.mnemonic;
  const bool at_most = name == (taken ? ZYDIS_MNEMONIC_JBE : ZYDIS_MNEMONIC_JNBE);
  const bool below = name == (taken ? ZYDIS_MNEMONIC_JB : ZYDIS_MNEMONIC_JNB);
  if (!compared_ || !(at_most || below)) return;
  const std::uint64_t count = compared_->value + (at_most ? 1 : 0);
  const auto& [base, index, scale, displacement] = compared_->place;
  if (scale != kRegisterScale) {
    index_in_memory_ = {compared_->place, count};
  } else if (base) {
    registers_[*base] = {Value::Kind::kIndex, {.count = count}};
  }
}

std::optional<JumpTable> JumpTableTracker::TableOf(const X86Instruction& jump) const {
  const Value value = Read(jump, jump.operands[0]);
  if (value.kind != Value::Kind::kTarget) return std::nullopt;
  return value.table;
}

JumpTableTracker::Place JumpTableTracker::PlaceOf(const X86Instruction& instruction,
                                                  const ZydisDecodedOperand& operand) {
  if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY) {
    return {RegisterNumber(operand.reg.value), std::nullopt, kRegisterScale, 0};
  }
  return {RegisterNumber(operand.mem.base), RegisterNumber(operand.mem.index), operand.mem.scale,
          instruction.AddressIn(operand).value_or(operand.mem.disp.value)};
}

JumpTableTracker::Value JumpTableTracker::In(ZydisRegister name) const {
  const auto number = RegisterNumber(name);
  return number ? registers_[*number] : Value();
}

JumpTableTracker::Value JumpTableTracker::Read(const X86Instruction& instruction,
                                               const ZydisDecodedOperand& operand) const {
  using enum Value::Kind;
  if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) return In(operand.reg.value);
  if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY) return {};
  if (index_in_memory_ && index_in_memory_->place == PlaceOf(instruction, operand)) {
    return {kIndex, {.count = index_in_memory_->value}};
  }
  const Value index = In(operand.mem.index);
  if (index.kind != kIndex || operand.size != 8 * operand.mem.scale) return {};
  if (const auto address = instruction.AddressIn(operand);
      address && operand.size == instruction.info.stack_width) {
    return {kTarget, {*address, index.table.count}};
  }
  const Value base = In(operand.mem.base);
  if (base.kind != kAddress || operand.mem.disp.value != 0 ||
      instruction.info.mnemonic != ZYDIS_MNEMONIC_MOVSXD) {
    return {};
  }
  return {kEntry, {base.table.address, index.table.count, /*relative=*/true}};
}

JumpTableTracker::Value JumpTableTracker::ResultOf(const X86Instruction& instruction) const {
  using enum Value::Kind;
  const auto& operands = instruction.operands;
  if (operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER || operands[0].size < 32) return {};
  switch (instruction.info.mnemonic) {
    case ZYDIS_MNEMONIC_LEA:
      if (operands[1].mem.base != ZYDIS_REGISTER_RIP) return {};
      return {kAddress, {.address = *instruction.AddressIn(operands[1])}};
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_MOVSXD:
      return Read(instruction, operands[1]);
    case ZYDIS_MNEMONIC_ADD: {
      Value entry = Read(instruction, operands[0]);
      Value base = Read(instruction, operands[1]);
      if (entry.kind == kAddress) std::swap(entry, base);
      const bool match = entry.kind == kEntry && base.kind == kAddress &&
                         entry.table.address == base.table.address;
      return match ? Value{kTarget, entry.table} : Value();
    }
    default:
      return {};
  }
}

void JumpTableTracker::Forget(std::size_t number) {
  registers_[number] = {};
  for (std::optional<Limit>* limit : {&compared_, &index_in_memory_}) {
    if (!*limit) continue;
    const Place& place = (*limit)->place;
    if (std::get<0>(place) == number || std::get<1>(place) == number) limit->reset();
  }
}

}  // namespace auxreel

#include "tests/vm/virtual_pt/cpu.h"

#include <utility>

#include "tests/vm/virtual_pt/cpuid.h"

namespace auxreel::virtual_pt {
namespace {

using enum qemu::Register;

std::uint32_t Low(std::uint64_t word) { return static_cast<std::uint32_t>(word); }

std::uint64_t EdxEax(const qemu::CpuState& state) {
  return state.registers[kRdx] << 32 | Low(state.registers[kRax]);
}

void SetEdxEax(qemu::CpuState& state, std::uint64_t value) {
  state.registers[kRax] = Low(value);
  state.registers[kRdx] = value >> 32;
}

}  // namespace

Cpu::Cpu(unsigned index, Settings& settings, TruePath& path)
    : vcpu_(index),
      settings_(settings),
      path_(path),
      pmu_(vcpu_),
      trace_(vcpu_, pmu_, settings, path) {}

void Cpu::OnInstruction(Instruction instruction) {
  Complete(block_ + instruction.offset);
  NoteBegun(instruction);
  if (instruction.kind == Kind::kCpuid) {
    leaf_ = Low(vcpu_.state().registers[kRax]);
    subleaf_ = Low(vcpu_.state().registers[kRcx]);
  } else if (instruction.kind == Kind::kWrmsr) {
    RunWrmsr();
  } else if (instruction.kind == Kind::kPtwrite) {
    ptwrite_ = instruction;
  }
}

bool Cpu::BeforeException() {
  const std::uint64_t ip = vcpu_.state().rip;
  if (ip != begun_.ip) {
    Complete(ip);
    return true;
  }
  // That instruction faulted, and so did nothing. To QEMU, these two are invalid opcodes.
  qemu::CpuState& state = vcpu_.state();
  switch (std::exchange(begun_.kind, Kind::kPlain)) {
    case Kind::kRdpmc:
      SetEdxEax(state, pmu_.ReadCounter(Low(state.registers[kRcx])));
      break;
    case Kind::kPtwrite:
      trace_.OnPtwrite(ip, state.registers[ptwrite_.operand], ptwrite_.operand_size);
      break;
    default:
      return true;
  }
  state.rip = begun_.next;
  return false;
}

void Cpu::AfterDelivery(std::uint64_t interrupted_ip) {
  trace_.OnBranch({Kind::kInterrupt, interrupted_ip}, vcpu_.state().rip);
}

void Cpu::Complete(std::uint64_t next_ip) {
  switch (begun_.kind) {
    case Kind::kPlain:
    case Kind::kWrmsr:
    case Kind::kRdpmc:
    case Kind::kPtwrite:
      break;
    case Kind::kCpuid:
      CompleteCpuid();
      break;
    case Kind::kRdmsr:
      CompleteRdmsr();
      break;
    case Kind::kWriteCr3:
      trace_.OnCr3Write();
      break;
    default:
      trace_.OnBranch(begun_, next_ip);
  }
  begun_.kind = Kind::kPlain;
}

void Cpu::CompleteCpuid() {
  auto& registers = vcpu_.state().registers;
  const CpuidAnswer answer =
      leaf_ == kControlLeaf
          ? CpuidAnswer{.eax = Serve(static_cast<Request>(subleaf_)), .ebx = kSignature}
          : AmendCpuid(leaf_, subleaf_,
                       {registers[kRax], registers[kRbx], registers[kRcx], registers[kRdx]});
  registers[kRax] = answer.eax;
  registers[kRbx] = answer.ebx;
  registers[kRcx] = answer.ecx;
  registers[kRdx] = answer.edx;
}

void Cpu::CompleteRdmsr() {
  qemu::CpuState& state = vcpu_.state();
  const std::uint32_t msr = Low(state.registers[kRcx]);
  SetEdxEax(state, trace_.ReadMsr(msr).value_or(pmu_.AmendRead(msr, EdxEax(state))));
}

// Ahead of QEMU's own, so that the very next block is followed or not.
void Cpu::RunWrmsr() {
  qemu::CpuState& state = vcpu_.state();
  if (state.cpl() != 0) return;  // It will fault.
  const std::uint32_t msr = Low(state.registers[kRcx]);
  pmu_.Write(msr, EdxEax(state));
  trace_.WriteMsr(msr, EdxEax(state), begun_);
  state.set_followed(trace_.enabled());
}

std::uint64_t Cpu::Serve(Request request) {
  const auto& registers = vcpu_.state().registers;
  const std::span<const PathEntry> path = path_.entries();
  switch (request) {
    case Request::kIsTraced:
      return trace_.traces_this_context();
    case Request::kConfigure:
      return vcpu_.Read(registers[kRdi], std::as_writable_bytes(std::span(&settings_, 1)));
    case Request::kResetPath:
      path_.Reset();
      return 0;
    case Request::kPathSize:
      return path_.full() ? kPathTooLong : path.size();
    case Request::kReadPath: {
      const std::uint64_t first = registers[kRdi];
      const std::uint64_t count = registers[kRsi];
      return first <= path.size() && count <= path.size() - first &&
             vcpu_.Write(registers[kR8], std::as_bytes(path.subspan(first, count)));
    }
  }
  return 0;
}

}  // namespace auxreel::virtual_pt

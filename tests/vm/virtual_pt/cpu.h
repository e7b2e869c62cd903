#pragma once

#include <cstdint>

#include "tests/vm/virtual_pt/control.h"
#include "tests/vm/virtual_pt/instruction.h"
#include "tests/vm/virtual_pt/pmu.h"
#include "tests/vm/virtual_pt/qemu.h"
#include "tests/vm/virtual_pt/trace_unit.h"
#include "tests/vm/virtual_pt/true_path.h"

namespace auxreel::virtual_pt {

// Follows one of QEMU's CPUs, and amends what it does. QEMU calls only ahead of an instruction, so
// what one did is known when the next begins, or an interrupt comes. Owned by QEMU's CPU thread.
class Cpu {
 public:
  // All CPUs share `settings` and `path`.
  Cpu(unsigned index, Settings& settings, TruePath& path);

  [[nodiscard]] bool followed() const { return vcpu_.state().followed(); }

  void OnBlock() {
    block_ = vcpu_.state().rip;
    Complete(block_);
  }

  // For an instruction of the running block that needs nothing done ahead of it.
  void NoteBegun(Instruction instruction) {
    const std::uint64_t ip = block_ + instruction.offset;
    begun_ = {instruction.kind, ip, ip + instruction.size};
  }

  // For any instruction of the running block.
  void OnInstruction(Instruction instruction);

  void BeforeInterrupt() { Complete(vcpu_.state().rip); }
  [[nodiscard]] bool BeforeException();  // False if there is to be none.
  void AfterDelivery(std::uint64_t interrupted_ip);

 private:
  void Complete(std::uint64_t next_ip);
  void CompleteCpuid();
  void CompleteRdmsr();
  void RunWrmsr();
  std::uint64_t Serve(Request request);

  qemu::Vcpu vcpu_;
  Settings& settings_;
  TruePath& path_;
  Pmu pmu_;
  TraceUnit trace_;

  std::uint64_t block_ = 0;  // Where the running block starts.
  Executed begun_;           // What it does is not yet known.

  // The inputs of a CPUID that has begun, and the operand of a PTWRITE.
  std::uint32_t leaf_ = 0;
  std::uint32_t subleaf_ = 0;
  Instruction ptwrite_;
};

}  // namespace auxreel::virtual_pt

#pragma once

#include <array>
#include <cstdint>

#include "tests/vm/virtual_pt/cpuid.h"
#include "tests/vm/virtual_pt/qemu.h"

namespace auxreel::virtual_pt {

// As much of a CPU's performance monitoring as Linux needs to take PT's interrupt and to open a
// PEBS event. The counters never count. Owned by QEMU's CPU thread.
class Pmu {
 public:
  explicit Pmu(const qemu::Vcpu& vcpu) : vcpu_(vcpu) {}

  // QEMU reads an MSR that it does not know as zero, and ignores a write to one.
  [[nodiscard]] std::uint64_t AmendRead(std::uint32_t msr, std::uint64_t qemus) const;
  void Write(std::uint32_t msr, std::uint64_t value);

  [[nodiscard]] std::uint64_t ReadCounter(std::uint32_t index) const {
    return index < kCounters ? counters_[index] : 0;
  }

  // SDM vol. 3C, "ToPA PMI". Linux has it delivered as an NMI.
  void RaiseTopaInterrupt();

 private:
  const qemu::Vcpu& vcpu_;
  std::array<std::uint64_t, kCounters> counters_{};  // Linux tests that one keeps its value.
  std::uint64_t global_status_ = 0;
};

}  // namespace auxreel::virtual_pt

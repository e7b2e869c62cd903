#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tests/vm/virtual_pt/cpuid.h"
#include "tests/vm/virtual_pt/instruction.h"
#include "tests/vm/virtual_pt/packets.h"
#include "tests/vm/virtual_pt/return_stack.h"
#include "tests/vm/virtual_pt/true_path.h"

namespace auxreel::virtual_pt {

// An instruction that ran, or an interrupt.
struct Executed {
  Kind kind = Kind::kPlain;
  std::uint64_t ip = 0;
  std::uint64_t next = 0;  // The address after it.
};

// One CPU's Intel PT: its MSRs, and what it traces. Owned by QEMU's CPU thread.
class TraceUnit {
 public:
  TraceUnit(const qemu::Vcpu& vcpu, Pmu& pmu, const Settings& settings, TruePath& path);

  // Both leave other MSRs alone.
  [[nodiscard]] std::optional<std::uint64_t> ReadMsr(std::uint32_t msr) const;
  void WriteMsr(std::uint32_t msr, std::uint64_t value, const Executed& wrmsr);

  [[nodiscard]] bool enabled() const { return control_.enabled(); }
  [[nodiscard]] bool traces_this_context() const { return running() && context_enabled_; }

  // The CPU's state is that after the instruction.
  void OnBranch(const Executed& branch, std::uint64_t to) {
    // With the kernel left out, most branches end here.
    if (running() && (context_enabled_ || branch.kind >= Kind::kFar)) Trace(branch, to);
  }
  void OnCr3Write();
  void OnPtwrite(std::uint64_t ip, std::uint64_t payload, unsigned size);

 private:
  using RangeUse = TraceControl::RangeUse;

  [[nodiscard]] bool running() const { return control_.enabled() && !output_.stopped(); }
  [[nodiscard]] Place PlaceAt(std::uint64_t ip) const;
  [[nodiscard]] std::optional<Place> TracedPlaceAt(std::uint64_t ip) const;
  [[nodiscard]] std::optional<bool> InRange(RangeUse use, std::uint64_t ip) const;

  void Start(std::uint64_t ip);
  void Stop(std::uint64_t ip);
  void ReadContext();
  void Trace(const Executed& branch, std::uint64_t to);
  void TraceTaken(const Executed& branch, std::uint64_t to);
  void PutBranch(const Executed& branch, std::uint64_t to);
  void EnablePackets(std::uint64_t ip);
  void DisablePackets(const Executed& branch, std::optional<std::uint64_t> to);
  void Synchronize(std::uint64_t ip);
  void CountTowardsOverflow(std::uint64_t ip);
  void EndOverflow(std::uint64_t ip);

  const qemu::Vcpu& vcpu_;
  const Settings& settings_;
  TruePath& path_;

  TraceControl control_;
  std::array<std::uint64_t, 2 * kAddressRanges> bounds_{};  // The first and last address of each.
  Output output_;
  Packets packets_;
  ReturnStack returns_;

  // SDM vol. 3C, "Packet Generation Enable Controls": ContextEn, FilterEn, and PacketEn together
  // with BranchEn.
  bool context_enabled_ = false;
  bool filter_enabled_ = false;
  bool packets_enabled_ = false;

  std::uint32_t branches_since_overflow_ = 0;
};

}  // namespace auxreel::virtual_pt

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.h"

// All that virtual PT knows of QEMU 7.2 and 10.0. Their plugin interface shows no interrupts and
// changes no registers, so these come through what Debian's builds export for QEMU's own modules.
// With `-accel tcg,thread=single`, one thread runs every CPU and every callback.
namespace auxreel::virtual_pt::qemu {

// In the order of their encoding.
enum Register : std::size_t { kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8 };

// The start of QEMU's CPUX86State. It is up to date where a block starts, at an interrupt, and on
// either side of CPUID, RDMSR and WRMSR.
struct CpuState {
  struct Segment {
    std::uint32_t selector;
    std::uint64_t base;
    std::uint32_t limit;
    std::uint32_t flags;
  };

  [[nodiscard]] unsigned cpl() const { return hidden_flags & 3; }
  [[nodiscard]] bool in_64_bit_code() const { return (hidden_flags & 1U << 15) != 0; }

  // QEMU keeps a translation for each value of the hidden flags, and has no use for this bit. So
  // code has one translation with a callback in each block, and one that runs at full speed. Change
  // it only ahead of WRMSR, whose block QEMU never chains to the next.
  static constexpr std::uint32_t kFollowed = 1U << 30;
  [[nodiscard]] bool followed() const { return (hidden_flags & kFollowed) != 0; }
  void set_followed(bool on) { hidden_flags = (hidden_flags & ~kFollowed) | (on ? kFollowed : 0); }

  std::array<std::uint64_t, 16> registers;
  std::uint64_t rip;
  std::uint64_t rflags;
  std::array<std::uint64_t, 4> lazy_flags;
  std::uint32_t hidden_flags;
  std::uint32_t more_hidden_flags;
  std::array<Segment, 10> segments;  // ES, CS, SS, DS, FS, GS, LDT, TR, GDT, IDT
  std::array<std::uint64_t, 5> control_registers;
};

class Vcpu {
 public:
  // The CPU must be in its reset state, by which its registers are found.
  explicit Vcpu(unsigned index);

  [[nodiscard]] unsigned index() const { return index_; }
  [[nodiscard]] CpuState& state() const { return *state_; }

  void RaiseNmi() const;

  // At the running program's addresses. False if a page is not there.
  [[nodiscard]] bool Read(std::uint64_t address, std::span<std::byte> out) const;
  [[nodiscard]] bool Write(std::uint64_t address, ByteSpan bytes) const;

 private:
  unsigned index_;
  void* object_;
  CpuState* state_;
};

unsigned CpuCount();

// Callbacks are also given a CPU's index, but it cannot be used. When all CPUs share a thread,
// QEMU 10 takes them for one, and builds the index of the CPU that translates a block into its
// code.
unsigned RunningCpu();

std::uint64_t ReadPhysicalWord(std::uint64_t address);
void WritePhysical(std::uint64_t address, ByteSpan bytes);

// What the guest's RDTSC reads.
std::uint64_t ReadTsc();

// Called on either side of QEMU's delivery of an interrupt or an exception.
struct DeliveryHooks {
  void (*before_interrupt)(unsigned cpu);
  bool (*before_exception)(unsigned cpu);  // False: the exception is not to be delivered.
  void (*after)(unsigned cpu, std::uint64_t interrupted_ip);
};
[[nodiscard]] bool HookDelivery(const DeliveryHooks& hooks);

// The part of the plugin interface that we call. Debian 12 ships no header for it.
struct Block;
struct Insn;
using Callback = void(unsigned cpu, void* data);
inline constexpr int kChangesRegisters = 2;

extern "C" {
void qemu_plugin_register_vcpu_tb_trans_cb(std::uint64_t id, void (*)(std::uint64_t, Block*));
void qemu_plugin_register_vcpu_tb_exec_cb(Block* block, Callback* callback, int flags, void* data);
void qemu_plugin_register_vcpu_insn_exec_cb(Insn* insn, Callback* callback, int flags, void* data);
std::size_t qemu_plugin_tb_n_insns(const Block* block);
std::uint64_t qemu_plugin_tb_vaddr(const Block* block);
Insn* qemu_plugin_tb_get_insn(const Block* block, std::size_t index);
std::size_t qemu_plugin_insn_size(const Insn* insn);
std::uint64_t qemu_plugin_insn_vaddr(const Insn* insn);
void* qemu_plugin_insn_haddr(const Insn* insn);
}

// The rest of it differs between the two.
int PluginVersion();

// Valid until the next call.
ByteSpan BytesOf(const Insn* insn);

// Makes `insn` leave `mark` when it begins, without QEMU saving its registers for that.
void MarkOnBegin(Insn* insn, std::uint64_t mark);

// The mark that was left since the last call, or 0.
std::uint64_t TakeMark();

}  // namespace auxreel::virtual_pt::qemu

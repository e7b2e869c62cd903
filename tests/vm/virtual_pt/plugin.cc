// Virtual PT: what QEMU loads to give its CPUs Intel PT. This file chooses where translated code
// calls us, and passes those calls on to a Cpu.

#include <bit>
#include <cstdio>
#include <memory>
#include <vector>

#include "tests/vm/virtual_pt/cpu.h"

namespace auxreel::virtual_pt {
namespace {

Settings settings;
TruePath true_path;
std::vector<std::unique_ptr<Cpu>> cpus;

// A full callback for each branch would halve the speed. Instead the branch leaves its Instruction
// as a mark, and the next callback, on whichever CPU, hands it to the one that ran last.
Cpu* last_cpu = nullptr;

Cpu& Enter(unsigned index) {
  if (const std::uint64_t mark = qemu::TakeMark()) {
    last_cpu->NoteBegun(std::bit_cast<Instruction>(mark));
  }
  last_cpu = cpus[index].get();
  return *last_cpu;
}

void OnBlock(unsigned /*cpu*/, void* /*data*/) { Enter(qemu::RunningCpu()).OnBlock(); }

void OnInstruction(unsigned /*cpu*/, void* instruction) {
  Enter(qemu::RunningCpu()).OnInstruction(std::bit_cast<Instruction>(instruction));
}

// Whether the block may start just after an instruction whose answer is still to be amended.
bool MayFollowAmended(const qemu::Block* block) {
  constexpr std::size_t kSize = 2;  // Of CPUID and of RDMSR.
  const auto* start =
      static_cast<const std::byte*>(qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(block, 0)));
  if (start == nullptr || qemu_plugin_tb_vaddr(block) % 4096 < kSize) return true;
  return IsAmended(Classify({start - kSize, kSize}).kind);
}

void OnTranslate(std::uint64_t /*id*/, qemu::Block* block) {
  // The first block is the reset vector's.
  while (cpus.size() < qemu::CpuCount()) {
    cpus.push_back(std::make_unique<Cpu>(cpus.size(), settings, true_path));
  }
  const bool followed = cpus[qemu::RunningCpu()]->followed();
  bool needs_start = followed || MayFollowAmended(block);
  bool after_amended = false;
  for (std::size_t index = 0; index < qemu_plugin_tb_n_insns(block); ++index) {
    qemu::Insn* insn = qemu_plugin_tb_get_insn(block, index);
    Instruction instruction = Classify(BytesOf(insn));
    instruction.offset =
        static_cast<std::uint32_t>(qemu_plugin_insn_vaddr(insn) - qemu_plugin_tb_vaddr(block));
    const bool amended = IsAmended(instruction.kind);
    if (!followed && !amended) instruction.kind = Kind::kPlain;

    if (amended || after_amended) {
      qemu_plugin_register_vcpu_insn_exec_cb(insn, OnInstruction, qemu::kChangesRegisters,
                                             std::bit_cast<void*>(instruction));
      needs_start = true;
    } else if (instruction.kind != Kind::kPlain) {  // Then it ends the block.
      MarkOnBegin(insn, std::bit_cast<std::uint64_t>(instruction));
    }
    after_amended = amended;
  }
  if (needs_start) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, OnBlock, qemu::kChangesRegisters, nullptr);
  }
}

bool Install(std::uint64_t id) {
  qemu::qemu_plugin_register_vcpu_tb_trans_cb(id, OnTranslate);
  return qemu::HookDelivery(
      {.before_interrupt = [](unsigned cpu) { Enter(cpu).BeforeInterrupt(); },
       .before_exception = [](unsigned cpu) { return Enter(cpu).BeforeException(); },
       .after = [](unsigned cpu, std::uint64_t ip) { Enter(cpu).AfterDelivery(ip); }});
}

}  // namespace
}  // namespace auxreel::virtual_pt

extern "C" {

[[gnu::visibility("default")]] int qemu_plugin_version = auxreel::virtual_pt::qemu::PluginVersion();

[[gnu::visibility("default")]] int qemu_plugin_install(std::uint64_t id, const void* /*info*/,
                                                       int /*count*/, char** /*options*/) {
  if (auxreel::virtual_pt::Install(id)) return 0;
  std::fputs("virtual PT: cannot see this QEMU's interrupts. It needs Debian's QEMU 7.2 or 10.0.\n",
             stderr);
  return 1;
}
}

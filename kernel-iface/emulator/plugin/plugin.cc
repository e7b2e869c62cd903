// What qemu loads: passes its callbacks on to a ProcessTracer.

#include <pthread.h>
#include <sys/shm.h>

#include <cstdio>
#include <span>
#include <string_view>

#include "base/text.h"
#include "kernel-iface/emulator/plugin/process_tracer.h"
#include "kernel-iface/emulator/plugin/qemu_api.h"

namespace auxreel::emulator {
namespace {

ProcessTracer* process = nullptr;  // Never destroyed: threads run on while the process exits.

// This version of the interface has no access to registers. Translated code calls us directly, and
// keeps the address of the CPU's state in rbp, which our frame has just saved.
[[gnu::noinline]] void OnBlock(unsigned /*vcpu*/, void* block) {
  const auto* registers = *static_cast<const GuestRegisters* const*>(__builtin_frame_address(0));
  process->OnBlock(*static_cast<const Block*>(block), *registers);
}

void OnTranslate(PluginId /*id*/, QemuBlock* translated) {
  Block block;
  ByteSpan bytes;
  for (std::size_t index = 0; index < qemu_plugin_tb_n_insns(translated); ++index) {
    const QemuInstruction* instruction = qemu_plugin_tb_get_insn(translated, index);
    bytes = {static_cast<const std::byte*>(qemu_plugin_insn_data(instruction)),
             qemu_plugin_insn_size(instruction)};
    block.last = qemu_plugin_insn_vaddr(instruction);
    block.lengths.push_back(static_cast<std::uint8_t>(bytes.size()));
    if (index == 0) block.start = block.last;
  }
  if (block.lengths.empty()) return;
  block.end = block.last + bytes.size();
  block.Classify(bytes);
  const Block& kept = process->OnTranslate(std::move(block));
  qemu_plugin_register_vcpu_tb_exec_cb(translated, OnBlock, kCallbackReadsRegisters,
                                       const_cast<Block*>(&kept));
}

void OnSyscall(PluginId /*id*/, unsigned /*vcpu*/, std::int64_t number, std::uint64_t first,
               std::uint64_t second, std::uint64_t third, std::uint64_t, std::uint64_t,
               std::uint64_t, std::uint64_t, std::uint64_t) {
  process->OnSyscall({number, {first, second, third}});
}

void OnSyscallReturn(PluginId /*id*/, unsigned /*vcpu*/, std::int64_t /*number*/,
                     std::int64_t result) {
  process->OnSyscallReturn(result);
}

std::string_view Option(std::span<char*> options, std::string_view prefix) {
  for (const std::string_view option : options) {
    if (option.starts_with(prefix)) return option.substr(prefix.size());
  }
  return {};
}

void Install(PluginId id, std::span<char*> options) {
  const auto segment = ParseUnsigned(Option(options, "segment=")).value_or(UINT64_MAX);
  void* memory = shmat(static_cast<int>(segment), nullptr, 0);
  if (reinterpret_cast<std::intptr_t>(memory) == -1) return;  // The recording ended during an exec.
  process =
      new ProcessTracer(*static_cast<SharedMemory*>(memory), std::string(Option(options, "name=")));
  const auto unlock = [] { process->mutex().unlock(); };
  pthread_atfork([] { process->mutex().lock(); }, unlock, unlock);
  qemu_plugin_register_vcpu_tb_trans_cb(id, OnTranslate);
  qemu_plugin_register_vcpu_syscall_cb(id, OnSyscall);
  qemu_plugin_register_vcpu_syscall_ret_cb(id, OnSyscallReturn);
}

}  // namespace
}  // namespace auxreel::emulator

extern "C" {

[[gnu::visibility("default")]] int qemu_plugin_version = 1;

[[gnu::visibility("default")]] int qemu_plugin_install(auxreel::emulator::PluginId id,
                                                       const void* /*info*/, int count,
                                                       char** options) {
  auxreel::emulator::Install(id, {options, static_cast<std::size_t>(count)});
  return 0;
}
}

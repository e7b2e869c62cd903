#pragma once

#include <cstddef>
#include <cstdint>

// The part of qemu's plugin interface, version 1, that we call. Debian ships no header for it.
namespace auxreel::emulator {

using PluginId = std::uint64_t;
struct QemuBlock;
struct QemuInstruction;

inline constexpr int kCallbackReadsRegisters = 1;

extern "C" {
void qemu_plugin_register_vcpu_tb_trans_cb(PluginId id, void (*callback)(PluginId, QemuBlock*));
void qemu_plugin_register_vcpu_tb_exec_cb(QemuBlock* block, void (*callback)(unsigned vcpu, void*),
                                          int flags, void* data);
void qemu_plugin_register_vcpu_syscall_cb(
    PluginId id, void (*callback)(PluginId, unsigned vcpu, std::int64_t number, std::uint64_t,
                                  std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t,
                                  std::uint64_t, std::uint64_t, std::uint64_t));
void qemu_plugin_register_vcpu_syscall_ret_cb(PluginId id, void (*callback)(PluginId, unsigned vcpu,
                                                                            std::int64_t number,
                                                                            std::int64_t result));

std::size_t qemu_plugin_tb_n_insns(const QemuBlock* block);
QemuInstruction* qemu_plugin_tb_get_insn(const QemuBlock* block, std::size_t index);
const void* qemu_plugin_insn_data(const QemuInstruction* instruction);
std::size_t qemu_plugin_insn_size(const QemuInstruction* instruction);
std::uint64_t qemu_plugin_insn_vaddr(const QemuInstruction* instruction);

const char* qemu_plugin_path_to_binary();
std::uint64_t qemu_plugin_start_code();
std::uint64_t qemu_plugin_end_code();
}

}  // namespace auxreel::emulator

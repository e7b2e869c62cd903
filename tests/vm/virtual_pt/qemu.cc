#include "tests/vm/virtual_pt/qemu.h"

#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/check.h"

// NOLINTBEGIN(readability-identifier-naming): the names are QEMU's.
extern "C" {
[[gnu::tls_model("initial-exec")]] extern __thread void* current_cpu;
void* qemu_get_cpu(int index);
void cpu_interrupt(void* cpu, int requests);
int cpu_memory_rw_debug(void* cpu, std::uint64_t address, void* bytes, std::size_t size,
                        bool write);
void cpu_physical_memory_rw(std::uint64_t address, void* bytes, std::uint64_t size, bool write);
std::int64_t cpus_get_elapsed_ticks();
void x86_cpu_do_interrupt(void* cpu);
bool x86_cpu_exec_interrupt(void* cpu, int requests);

// QEMU 7.2 returns the bytes, and has no use for the last two arguments. QEMU 10 copies them.
const void* qemu_plugin_insn_data(const void* insn, void* copy, std::size_t size);

// Only in QEMU 7.2.
[[gnu::weak]] bool qemu_mutex_iothread_locked();
[[gnu::weak]] void qemu_mutex_lock_iothread_impl(const char* file, int line);
[[gnu::weak]] void qemu_mutex_unlock_iothread();
[[gnu::weak]] void qemu_plugin_register_vcpu_insn_exec_inline(void* insn, int operation, void* word,
                                                              std::uint64_t operand);

// Only in QEMU 10.
[[gnu::weak]] bool bql_locked();
[[gnu::weak]] void bql_lock_impl(const char* file, int line);
[[gnu::weak]] void bql_unlock();
}
// NOLINTEND(readability-identifier-naming)

namespace auxreel::virtual_pt::qemu {
namespace {

struct KnownCpu {
  void* object;
  const CpuState* state;
};
std::vector<KnownCpu> known_cpus;  // By index, once the first has started to run.
DeliveryHooks delivery_hooks;
std::uint64_t left_mark = 0;

bool IsQemu10() { return bql_locked != nullptr; }

// SDM vol. 3A, "Processor State After Reset". This also proves our idea of the layout.
bool IsResetState(const CpuState& state) {
  const CpuState::Segment& code = state.segments[1];
  return state.rip == 0xfff0 && state.rflags == 2 && code.selector == 0xf000 &&
         code.base == 0xffff'0000 && state.control_registers[0] == 0x6000'0010;
}

CpuState* FindState(void* object) {
  constexpr std::size_t kFarthest = 1 << 16;
  for (std::size_t offset = 0;; offset += alignof(CpuState)) {
    AUXREEL_CHECK(offset < kFarthest);
    auto* state = reinterpret_cast<CpuState*>(static_cast<std::byte*>(object) + offset);
    if (IsResetState(*state)) return state;
  }
}

unsigned IndexOf(void* object) {
  unsigned index = 0;
  while (known_cpus.at(index).object != object) ++index;
  return index;
}

void DeliverException(void* object) {
  const unsigned cpu = IndexOf(object);
  const std::uint64_t ip = known_cpus[cpu].state->rip;
  if (!delivery_hooks.before_exception(cpu)) return;
  x86_cpu_do_interrupt(object);
  delivery_hooks.after(cpu, ip);
}

bool DeliverInterrupt(void* object, int requests) {
  if (known_cpus.empty()) return x86_cpu_exec_interrupt(object, requests);
  const unsigned cpu = IndexOf(object);
  const std::uint64_t ip = known_cpus[cpu].state->rip;
  delivery_hooks.before_interrupt(cpu);
  const bool handled = x86_cpu_exec_interrupt(object, requests);
  // It also says "handled" when it has only polled the APIC.
  if (known_cpus[cpu].state->rip != ip) delivery_hooks.after(cpu, ip);
  return handled;
}

// Points each of `words` that holds `original` at `replacement`, and counts them.
template <typename Function>
int Redirect(std::span<Function*> words, Function* original, Function* replacement) {
  constexpr std::uintptr_t kPage = 4096;
  int count = 0;
  for (Function*& word : words) {
    if (word != original) continue;
    auto* page = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(&word) & ~(kPage - 1));
    if (mprotect(page, kPage, PROT_READ | PROT_WRITE) != 0) continue;
    word = replacement;
    ++count;
  }
  return count;
}

// QEMU calls both functions through its TCGCPUOps, a constant table in its RELRO segment.
int RedirectDelivery(dl_phdr_info* program, std::size_t /*size*/, void* /*data*/) {
  for (const Elf64_Phdr& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    const auto redirect = [&]<typename Function>(Function* original, Function* replacement) {
      auto* first = reinterpret_cast<Function**>(program->dlpi_addr + segment.p_vaddr);
      return Redirect(std::span(first, segment.p_memsz / sizeof(void*)), original, replacement);
    };
    if (redirect(x86_cpu_do_interrupt, DeliverException) == 1 &&
        redirect(x86_cpu_exec_interrupt, DeliverInterrupt) == 1) {
      return 1;
    }
  }
  return -1;  // The first object is QEMU itself, and the search ends with it.
}

}  // namespace

Vcpu::Vcpu(unsigned index)
    : index_(index), object_(qemu_get_cpu(static_cast<int>(index))), state_(FindState(object_)) {
  AUXREEL_CHECK(index == known_cpus.size());
  known_cpus.push_back({object_, state_});
}

void Vcpu::RaiseNmi() const {
  constexpr int kNmiRequest = 0x200;
  // QEMU's big lock is held already while an interrupt is delivered.
  const bool locked = (IsQemu10() ? bql_locked : qemu_mutex_iothread_locked)();
  if (!locked) (IsQemu10() ? bql_lock_impl : qemu_mutex_lock_iothread_impl)(__FILE__, __LINE__);
  cpu_interrupt(object_, kNmiRequest);
  if (!locked) (IsQemu10() ? bql_unlock : qemu_mutex_unlock_iothread)();
}

bool Vcpu::Read(std::uint64_t address, std::span<std::byte> out) const {
  return cpu_memory_rw_debug(object_, address, out.data(), out.size(), false) == 0;
}

bool Vcpu::Write(std::uint64_t address, ByteSpan bytes) const {
  auto* data = const_cast<std::byte*>(bytes.data());
  return cpu_memory_rw_debug(object_, address, data, bytes.size(), true) == 0;
}

unsigned CpuCount() {
  int count = 0;
  while (qemu_get_cpu(count) != nullptr) ++count;
  return static_cast<unsigned>(count);
}

unsigned RunningCpu() { return IndexOf(current_cpu); }

std::uint64_t ReadPhysicalWord(std::uint64_t address) {
  std::uint64_t word = 0;
  cpu_physical_memory_rw(address, &word, sizeof word, false);
  return word;
}

void WritePhysical(std::uint64_t address, ByteSpan bytes) {
  cpu_physical_memory_rw(address, const_cast<std::byte*>(bytes.data()), bytes.size(), true);
}

std::uint64_t ReadTsc() { return static_cast<std::uint64_t>(cpus_get_elapsed_ticks()); }

bool HookDelivery(const DeliveryHooks& hooks) {
  delivery_hooks = hooks;
  return dl_iterate_phdr(RedirectDelivery, nullptr) == 1;
}

int PluginVersion() { return IsQemu10() ? 4 : 1; }

ByteSpan BytesOf(const Insn* insn) {
  static std::array<std::byte, 16> copy;
  const std::size_t size = std::min(qemu_plugin_insn_size(insn), copy.size());
  const void* bytes = qemu_plugin_insn_data(insn, copy.data(), size);
  return {IsQemu10() ? copy.data() : static_cast<const std::byte*>(bytes), size};
}

void MarkOnBegin(Insn* insn, std::uint64_t mark) {
  constexpr int kAdd = 0;
  constexpr int kNoRegisters = 0;
  if (!IsQemu10()) {
    qemu_plugin_register_vcpu_insn_exec_inline(insn, kAdd, &left_mark, mark);
    return;
  }
  // With its inline addition, which goes to a word for each CPU, a guest of four CPUs crashes.
  const auto leave = [](unsigned /*cpu*/, void* data) {
    left_mark = std::bit_cast<std::uint64_t>(data);
  };
  qemu_plugin_register_vcpu_insn_exec_cb(insn, leave, kNoRegisters, std::bit_cast<void*>(mark));
}

std::uint64_t TakeMark() { return std::exchange(left_mark, 0); }

}  // namespace auxreel::virtual_pt::qemu

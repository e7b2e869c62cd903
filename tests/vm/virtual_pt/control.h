#pragma once

#include <cstdint>

// How a program in the guest talks to virtual PT, for both sides. It runs CPUID with kControlLeaf
// in EAX, a Request in ECX and arguments in RDI, RSI and R8, at any privilege level. The answer is
// in RAX, and kSignature in RBX.
namespace auxreel::virtual_pt {

inline constexpr std::uint32_t kControlLeaf = 0x4f00'0000;  // No CPU defines it.
inline constexpr std::uint64_t kSignature = 0x5450'5641;

enum class Request : std::uint32_t {
  kIsTraced,   // Whether this CPU traces the caller's privilege level.
  kConfigure,  // RDI points at Settings, for all CPUs. Answers whether it could read them.
  kResetPath,  // Empties the true path, which is kept from the first such request on.
  kPathSize,   // In entries, or kPathTooLong.
  kReadPath,   // Copies RSI entries from number RDI to R8. Answers whether those pages were there.
};

// What the SDM leaves to the CPU, and what no program can bring about at will.
struct Settings {
  bool long_tnts = false;
  bool deferred_tips = false;

  // After each `overflow_period` traced branches, a CPU loses the next `overflow_length`.
  std::uint32_t overflow_period = 0;
  std::uint32_t overflow_length = 0;
};

// A taken branch that a CPU traced, known from QEMU and not from the packets. As in perf, `from` is
// zero where tracing begins, and `to` where it ends with no address.
struct PathEntry {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  bool operator==(const PathEntry&) const = default;
};

// The other entries have in `from` what is no address.
inline constexpr std::uint64_t kCpuMark = 1ULL << 62;  // What follows ran on the CPU in `to`.
inline constexpr PathEntry kHole{kCpuMark + 1, 0};     // The output was full, and tracing stopped.

inline constexpr std::uint64_t kPathTooLong = UINT64_MAX;

struct Answer {
  std::uint64_t value = 0;
  bool from_virtual_pt = false;
};

// The guest's side.
inline Answer Ask(Request request, std::uint64_t rdi = 0, std::uint64_t rsi = 0,
                  std::uint64_t r8 = 0) {
  std::uint64_t rax = kControlLeaf;
  std::uint64_t rbx = 0;
  auto rcx = static_cast<std::uint64_t>(request);
  asm volatile("mov %5, %%r8; cpuid"
               : "+a"(rax), "+b"(rbx), "+c"(rcx)
               : "D"(rdi), "S"(rsi), "r"(r8)
               : "rdx", "r8", "memory");
  return {rax, rbx == kSignature};
}

}  // namespace auxreel::virtual_pt

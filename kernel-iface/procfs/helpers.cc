#include "kernel-iface/procfs/helpers.h"

#include <array>
#include <atomic>

namespace auxreel {
namespace {

constexpr std::int32_t kPidLimit = 4 << 20;  // The kernel's PID_MAX_LIMIT.

// A bit for each pid. Only the pages that have held a helper take memory.
std::atomic<std::uint64_t>& WordOf(std::int32_t pid) {
  static std::array<std::atomic<std::uint64_t>, kPidLimit / 64> words;
  return words[static_cast<std::size_t>(pid) / 64];
}

std::uint64_t BitOf(std::int32_t pid) { return std::uint64_t{1} << pid % 64; }

}  // namespace

void SetHelper(std::int32_t pid, bool helps) {
  helps ? WordOf(pid) |= BitOf(pid) : WordOf(pid) &= ~BitOf(pid);
}

bool IsHelper(std::int32_t pid) {
  return pid > 0 && pid < kPidLimit && (WordOf(pid) & BitOf(pid)) != 0;
}

}  // namespace auxreel

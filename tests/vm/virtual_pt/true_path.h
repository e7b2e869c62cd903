#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tests/vm/virtual_pt/control.h"

namespace auxreel::virtual_pt {

// The branches that all CPUs traced, in the order in which they ran. It stays in QEMU's memory
// until the guest asks for it. Owned by QEMU's CPU thread.
class TruePath {
 public:
  void Reset() {
    entries_.clear();
    entries_.reserve(kMostEntries);  // Only the pages that are used cost anything.
    cpu_ = kNoCpu;
  }

  void Add(unsigned cpu, PathEntry entry) {
    if (full()) return;
    if (cpu != cpu_) entries_.push_back({kCpuMark, cpu});
    cpu_ = cpu;
    entries_.push_back(entry);
  }

  // Also before the first Reset().
  [[nodiscard]] bool full() const { return entries_.size() + 2 > entries_.capacity(); }
  [[nodiscard]] std::span<const PathEntry> entries() const { return entries_; }

 private:
  static constexpr std::size_t kMostEntries = 32 << 20;
  static constexpr unsigned kNoCpu = ~0U;

  std::vector<PathEntry> entries_;
  unsigned cpu_ = kNoCpu;
};

}  // namespace auxreel::virtual_pt

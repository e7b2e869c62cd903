// What call stacks need to know of the addresses that branches go to, so that naming one again is a
// single load. Owned by the CallTracker, on its thread.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "base/hash.h"
#include "base/huge_pages.h"
#include "decoder/analysis/routines.h"
#include "decoder/resolve/symbolizer.h"
#include "proto/event/events.h"

namespace auxreel {

// Half a cache line.
struct alignas(32) CallTarget {
  std::uint64_t address;
  const Routine* code;       // The function that it is in. Null in a free slot.
  const Routine* entry;      // What to show if it is called. Null until that is asked.
  std::uint32_t space;       // See CodeNumbers.
  std::uint32_t reach : 28;  // The bytes from here to the function's end, or 0 if that is unknown.
  bool at_start : 1;

  // These are set with the entry.
  bool plain : 1;  // A call to it is no more than a call.
  bool stub : 1;   // It is the start of one.
  bool named : 1;
};

// Numbers for the code of a process and of the kernel. They change when addresses get other code,
// which leaves the old targets never to be found again.
struct CodeNumbers {
  std::int32_t pid = -1;
  std::uint32_t user = 0;
  std::uint32_t kernel = 0;
  std::uint64_t map_changes = 0;  // The task table's, when the numbers were taken.
};

class CallTargets {
 public:
  // The targets that are known already, in one process or in the kernel. It is valid until the next
  // call of its CallTargets.
  class Known {
   public:
    Known(CallTarget* slots, unsigned shift, std::uint32_t space)
        : slots_(slots), shift_(shift), space_(space) {}

    // A free one, if the address is not known.
    [[nodiscard]] CallTarget& SlotOf(std::uint64_t address) const {
      std::size_t at = HomeOf(address);
      while (slots_[at].address != address || slots_[at].space != space_) [[unlikely]] {
        if (slots_[at].code == nullptr) break;
        at = (at + 1) & (SIZE_MAX >> shift_);
      }
      return slots_[at];
    }
    void Prefetch(std::uint64_t address) const { __builtin_prefetch(&slots_[HomeOf(address)]); }
    [[nodiscard]] std::uint32_t space() const { return space_; }

   private:
    [[nodiscard]] std::size_t HomeOf(std::uint64_t address) const {
      return Scatter(address + space_) >> shift_;
    }

    CallTarget* slots_;
    unsigned shift_;
    std::uint32_t space_;
  };

  CallTargets(const TaskTable& tasks, Symbolizer& symbols, Routines& routines)
      : tasks_(tasks), symbols_(symbols), routines_(routines) {}

  // All three bring `space` up to date. A target is valid until the next call.
  Known Near(CodeNumbers& space, std::uint64_t address) {
    if (space.map_changes != tasks_.map_changes()) Refresh(space);
    return {slots_.data(), shift_, IsKernelAddress(address) ? space.kernel : space.user};
  }
  CallTarget& At(CodeNumbers& space, std::uint64_t address, PerfTime time) {
    CallTarget& known = Near(space, address).SlotOf(address);
    return known.code != nullptr ? known : Learn(space, address, time);
  }
  const CallTarget& WithEntry(CodeNumbers& space, std::uint64_t address, PerfTime time) {
    CallTarget& target = At(space, address, time);
    if (target.entry == nullptr) AddEntry(target, space.pid, time);
    return target;
  }

 private:
  static constexpr unsigned kFewestBits = 8;
  static constexpr unsigned kMostBits = 18;  // 8 MiB.

  void Refresh(CodeNumbers& space);
  void MakeRoom();
  CallTarget& Learn(CodeNumbers& space, std::uint64_t address, PerfTime time);
  void AddEntry(CallTarget& target, std::int32_t pid, PerfTime time);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  Routines& routines_;
  std::unordered_map<std::uint64_t, std::uint32_t> numbers_;  // By CodeVersion::id.
  std::uint32_t last_number_ = 0;

  // Open addressing, at most a third full. It grows, so that a small program's lie on few pages.
  HugeVector<CallTarget> slots_ = HugeVector<CallTarget>(std::size_t{1} << kFewestBits);
  unsigned shift_ = 64 - kFewestBits;
  std::size_t used_ = 0;
  CallTarget passing_{};  // One that cannot be kept.
};

}  // namespace auxreel

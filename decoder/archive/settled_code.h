// The addresses of code whose names a reader has been given, as a bit for each byte. A function has
// many branches, and this spares looking up its name for each. The bits last for as long as their
// address space keeps its code. Owned by a NameCarrier.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "base/address_range.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

class SettledCode {
 public:
  explicit SettledCode(const TaskTable& tasks) : tasks_(tasks) {}

  // The other methods are about this process, until the next call or a change to the task table.
  // Returns a hash of the code that it sees.
  std::uint64_t Enter(std::int32_t pid);

  // It may miss an address that has not been asked about for a while. Recall() never does.
  [[nodiscard]] bool Has(std::uint64_t address) const {
    const std::uint64_t key = (address >> kRegionShift) + salt_;
    const Slot& slot = slots_[key % kSlots];
    return slot.key == key && HasBit(*slot.region, address);
  }
  bool Recall(std::uint64_t address) { return HasBit(RegionOf(address), address); }

  // The address, and as much of the range around it as is near.
  void Add(std::uint64_t address, const AddressRange& around);

  void Clear();

 private:
  static constexpr unsigned kRegionShift = 15;
  static constexpr std::size_t kRegionSize = std::size_t{1} << kRegionShift;
  static constexpr std::size_t kSlots = 4096;
  using Region = std::array<std::uint64_t, kRegionSize / 64>;

  // A region that was used lately.
  struct Slot {
    std::uint64_t key = 0;
    Region* region = nullptr;
  };

  static bool HasBit(const Region& region, std::uint64_t address) {
    return (region[address % kRegionSize / 64] >> address % 64 & 1) != 0;
  }
  Region& RegionOf(std::uint64_t address);

  const TaskTable& tasks_;
  std::vector<Slot> slots_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Region> regions_;  // By version and number.

  // Of the process that was last entered.
  std::int32_t pid_ = 0;
  std::uint64_t map_changes_ = 0;
  std::uint64_t user_version_ = 0;
  std::uint64_t kernel_version_ = 0;
  std::uint64_t salt_ = 0;
};

}  // namespace auxreel

#include "decoder/archive/settled_code.h"

#include <algorithm>

#include "base/hash.h"
#include "proto/event/events.h"

namespace auxreel {
namespace {

constexpr std::size_t kMostRegions = 2048;  // 8 MiB, for 64 MiB of code.

}  // namespace

std::uint64_t SettledCode::Enter(std::int32_t pid) {
  slots_.resize(kSlots);
  if (pid != pid_ || tasks_.map_changes() != map_changes_) {
    pid_ = pid;
    map_changes_ = tasks_.map_changes();
    user_version_ = tasks_.VersionOf(pid, kEndOfTime).id;
    kernel_version_ = tasks_.VersionOf(TaskTable::kKernel, kEndOfTime).id;
    // With this bit, and none above it, no key is that of an empty slot.
    const std::uint64_t hash = Scatter(Scatter(user_version_) + kernel_version_);
    salt_ = hash >> 2 | std::uint64_t{1} << 62;
  }
  return salt_;
}

void SettledCode::Add(std::uint64_t address, const AddressRange& around) {
  Region& region = RegionOf(address);
  const std::uint64_t start = address - address % kRegionSize;
  const AddressRange range = around.Holds(address) ? around : AddressRange{address, address + 1};
  const std::uint64_t end = std::min<std::uint64_t>(range.end - start, kRegionSize);
  for (std::uint64_t bit = std::max(range.start, start) - start; bit < end;) {
    const std::uint64_t count = std::min(64 - bit % 64, end - bit);
    region[bit / 64] |= UINT64_MAX >> (64 - count) << bit % 64;
    bit += count;
  }
}

SettledCode::Region& SettledCode::RegionOf(std::uint64_t address) {
  const std::uint64_t number = address >> kRegionShift;
  Slot& slot = slots_[(number + salt_) % kSlots];
  if (slot.key != number + salt_) {
    if (regions_.size() >= kMostRegions) Clear();
    slot = {number + salt_,
            &regions_[{IsKernelAddress(address) ? kernel_version_ : user_version_, number}]};
  }
  return *slot.region;
}

void SettledCode::Clear() {
  std::ranges::fill(slots_, Slot{});
  regions_.clear();
}

}  // namespace auxreel

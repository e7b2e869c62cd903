#include "tests/vm/virtual_pt/output.h"

#include "base/check.h"

namespace auxreel::virtual_pt {
namespace {

// SDM vol. 3C, "ToPA Table Entry Fields".
constexpr std::uint64_t kEnd = 1 << 0;
constexpr std::uint64_t kInterrupt = 1 << 2;
constexpr std::uint64_t kStop = 1 << 4;
constexpr std::uint64_t kPage = 4096;

std::uint64_t AddressIn(std::uint64_t entry) { return entry & ~(kPage - 1); }
std::uint64_t SizeIn(std::uint64_t entry) { return kPage << (entry >> 6 & 15); }

constexpr unsigned kIndexShift = 7;
constexpr std::uint64_t kLowerMask = (1 << kIndexShift) - 1;  // Always set.

}  // namespace

void Output::set_mask_and_offset(std::uint64_t value) {
  mask_ = (value & UINT32_MAX) | kLowerMask;
  offset_ = value >> 32;
}

void Output::Start(bool topa) {
  topa_ = topa;
  if (!stopped_) FindRegion();
}

void Output::Write(ByteSpan bytes) {
  for (const std::byte byte : bytes) {
    if (stopped_) return;
    buffer_[buffered_++] = byte;
    if (++offset_ >= region_size_) {
      LeaveRegion();
    } else if (buffered_ == buffer_.size()) {
      Flush();
    }
  }
}

void Output::Finish() {
  constexpr std::array<std::byte, 16> kPads{};
  Write(std::span(kPads).first(AlignUp(offset_, kPads.size()) - offset_));
  Flush();
}

void Output::FindRegion() {
  if (!topa_) {
    entry_ = 0;
    region_ = base_;
    region_size_ = mask_ + 1;
    return;
  }
  entry_ = qemu::ReadPhysicalWord(base_ + (mask_ >> kIndexShift) * sizeof entry_);
  if ((entry_ & kEnd) != 0) {
    base_ = AddressIn(entry_);
    mask_ = kLowerMask;
    entry_ = qemu::ReadPhysicalWord(base_);
    AUXREEL_CHECK((entry_ & kEnd) == 0);  // "ToPA Errors"
  }
  region_ = AddressIn(entry_);
  region_size_ = SizeIn(entry_);
}

void Output::LeaveRegion() {
  Flush();
  if ((entry_ & kInterrupt) != 0) pmu_.RaiseTopaInterrupt();
  if ((entry_ & kStop) != 0) {
    // "ToPA STOP": the offset stays at the region's size, which pt_handle_status() looks for.
    stopped_ = true;
    return on_full_();
  }
  offset_ = 0;
  if (topa_) mask_ += 1 << kIndexShift;
  FindRegion();
}

void Output::Flush() {
  qemu::WritePhysical(region_ + offset_ - buffered_, std::span(buffer_).first(buffered_));
  buffered_ = 0;
}

}  // namespace auxreel::virtual_pt

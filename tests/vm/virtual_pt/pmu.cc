#include "tests/vm/virtual_pt/pmu.h"

// The MSRs are in SDM vol. 4.
namespace auxreel::virtual_pt {
namespace {

constexpr std::uint32_t kFirstCounter = 0xc1;
constexpr std::uint32_t kPlatformInfo = 0xce;
constexpr std::uint32_t kMiscEnable = 0x1a0;
constexpr std::uint32_t kPerfCapabilities = 0x345;
constexpr std::uint32_t kGlobalStatus = 0x38e;
constexpr std::uint32_t kGlobalStatusReset = 0x390;

constexpr std::uint64_t kBtsUnavailable = 1 << 11;
constexpr std::uint64_t kAdaptivePebsThroughPt = 4 << 8 | 1 << 14 | 1 << 16;
constexpr std::uint64_t kTopaInterrupt = 1ULL << 55;

}  // namespace

std::uint64_t Pmu::AmendRead(std::uint32_t msr, std::uint64_t qemus) const {
  switch (msr) {
    case kFirstCounter ... kFirstCounter + kCounters - 1:
      return counters_[msr - kFirstCounter];
    case kPlatformInfo:
      return kCoreBusRatio << 8;
    case kMiscEnable:
      return qemus | kBtsUnavailable;
    case kPerfCapabilities:
      return kAdaptivePebsThroughPt;
    case kGlobalStatus:
      return global_status_;
    default:
      return qemus;
  }
}

void Pmu::Write(std::uint32_t msr, std::uint64_t value) {
  if (msr - kFirstCounter < kCounters) counters_[msr - kFirstCounter] = value;
  if (msr == kGlobalStatusReset) global_status_ &= ~value;
}

void Pmu::RaiseTopaInterrupt() {
  if ((global_status_ & kTopaInterrupt) != 0) return;
  global_status_ |= kTopaInterrupt;
  vcpu_.RaiseNmi();
}

}  // namespace auxreel::virtual_pt

#include "tests/vm/virtual_pt/cpuid.h"

// SDM vol. 2A, "CPUID", and vol. 3C, "Detection of Intel Processor Trace and Capability
// Enumeration".
namespace auxreel::virtual_pt {
namespace {

CpuidAnswer TraceCapabilities(std::uint32_t subleaf) {
  constexpr std::uint32_t kCr3Filter = 1 << 0;  // Linux never turns it on.
  constexpr std::uint32_t kPsbPeriodAndCyc = 1 << 1;
  constexpr std::uint32_t kAddressFilters = 1 << 2;
  constexpr std::uint32_t kMtc = 1 << 3;
  constexpr std::uint32_t kPtwrite = 1 << 4;
  constexpr std::uint32_t kTopaAndSingleRange = 0b111;

  // A bit for each value that the field may have.
  constexpr std::uint32_t kMtcPeriods = 0x249;
  constexpr std::uint32_t kCycThresholds = 0x3fff;
  constexpr std::uint32_t kPsbPeriods = 0x3f;

  if (subleaf == 0) {
    return {.eax = 1,
            .ebx = kCr3Filter | kPsbPeriodAndCyc | kAddressFilters | kMtc | kPtwrite,
            .ecx = kTopaAndSingleRange};
  }
  if (subleaf > 1) return {};
  return {.eax = kMtcPeriods << 16 | kAddressRanges, .ebx = kPsbPeriods << 16 | kCycThresholds};
}

// Linux handles PT's interrupt inside that of the counters, so there must be some.
CpuidAnswer PerformanceMonitoring() {
  constexpr std::uint32_t kVersion = 2;
  constexpr std::uint32_t kCounterWidth = 48;
  constexpr std::uint32_t kEvents = 7;
  return {.eax = kEvents << 24 | kCounterWidth << 16 | kCounters << 8 | kVersion,
          .ebx = (1 << kEvents) - 1};  // A bit for each event that is missing.
}

}  // namespace

CpuidAnswer AmendCpuid(std::uint32_t leaf, std::uint32_t subleaf, CpuidAnswer qemus) {
  constexpr std::uint32_t kLastLeaf = 0x15;
  CpuidAnswer answer = qemus;
  switch (leaf) {
    case 0:
      answer.eax = kLastLeaf;
      break;
    case 1:
      answer.ecx |= 1 << 2 | 1 << 15;  // DTES64, PDCM
      answer.edx |= 1 << 21;           // DS
      break;
    case 7:
      if (subleaf == 0) answer.ebx |= 1 << 25;  // PT
      break;
    case 0xa:
      return PerformanceMonitoring();
    case 0xe ... 0x13:  // Beyond its own last leaf, QEMU repeats that one.
      return {};
    case 0x14:
      return TraceCapabilities(subleaf);
    case kLastLeaf:  // Without the crystal's frequency, Linux measures the TSC's.
      return {.eax = 2, .ebx = 2 * kTicksPerCrystalTick};
    case 0x8000'0007:
      answer.edx |= 1 << 8;  // An invariant TSC.
      break;
    default:
      break;
  }
  return answer;
}

}  // namespace auxreel::virtual_pt

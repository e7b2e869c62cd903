#pragma once

#include <cstdint>

// What the CPU says that it is: a Skylake server, with PTWRITE and PEBS through PT added.
namespace auxreel::virtual_pt {

// A slow crystal, so that MTC packets do not swamp a slow CPU's trace.
inline constexpr std::uint32_t kTicksPerCrystalTick = 500;

// Both the core's and the non-turbo ratio, so that a cycle is one tick of the TSC.
inline constexpr std::uint8_t kCoreBusRatio = 20;

inline constexpr std::uint32_t kCounters = 4;
inline constexpr std::uint32_t kAddressRanges = 2;

struct CpuidAnswer {
  std::uint64_t eax = 0;
  std::uint64_t ebx = 0;
  std::uint64_t ecx = 0;
  std::uint64_t edx = 0;
};

CpuidAnswer AmendCpuid(std::uint32_t leaf, std::uint32_t subleaf, CpuidAnswer qemus);

}  // namespace auxreel::virtual_pt

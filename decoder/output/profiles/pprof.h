// pprof's profile.proto, as `export`, the daemon's history and `push` write it, and the views read
// it. docs/history.md describes what a file holds. Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/profile/stack_profile.h"

namespace auxreel {

// Of a file that is read, packed or not.
inline constexpr std::size_t kMaxPprofBytes = std::size_t{1} << 30;

// One kind of value that each sample has.
struct SampleType {
  std::string name;
  std::string_view unit;
  std::size_t event = 0;
  std::uint64_t StackProfile::Cost::* value = nullptr;
};

// For each event its count, its cost, and with `wall` a trace's wall time.
std::vector<SampleType> SampleTypesOf(const StackProfile& profile, bool wall);

struct PprofOptions {
  Weight shown = Weight::kCpu;  // What a viewer shows first.
  bool wall = true;
};

struct PackedProfile {
  std::string gzip;
  std::size_t unpacked_size = 0;
};

PackedProfile WritePprof(const StackProfile& profile, const PprofOptions& options = {});

// Also takes another program's profile of samples and their CPU time. An error completes "FILE: ".
Result<StackProfile> ReadPprof(std::string_view bytes);

}  // namespace auxreel

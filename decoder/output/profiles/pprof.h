// pprof's profile.proto, as `export`, the daemon's history and `push` write it, and the views read
// it. docs/history.md describes what a file holds. Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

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

struct PprofOptions {
  Weight shown = Weight::kCpu;  // What a viewer shows first.

  // A count first, and then its cost. Without any, those of every event.
  std::span<const SampleType> types;
};

struct PackedProfile {
  std::string gzip;
  std::size_t unpacked_size = 0;
};

PackedProfile WritePprof(const StackProfile& profile, const PprofOptions& options = {});

// Also takes another program's profile of samples and their CPU time. An error completes "FILE: ".
Result<StackProfile> ReadPprof(std::string_view bytes);

}  // namespace auxreel

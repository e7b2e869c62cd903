#pragma once

#include <cstdint>

#include "base/result.h"
#include "proto/event/capture_spec.h"

namespace auxreel::emulator {

// The config of the intel_pt event that `spec` asks for. Refuses, by name, all that the emulator
// cannot record.
Result<std::uint64_t> EmulatedPtConfig(const CaptureSpec& spec);

}  // namespace auxreel::emulator

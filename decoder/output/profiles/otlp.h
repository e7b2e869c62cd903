// The profiles signal of OTLP, as release 1.11 of opentelemetry-proto numbers its fields. Any
// thread may call these.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "decoder/output/profiles/pprof.h"

namespace auxreel {

// An ExportProfilesServiceRequest with a profile for each of `types`. The labels are the attributes
// of its one resource.
PackedProfile WriteOtlpRequest(const StackProfile& profile, std::span<const SampleType> types);

struct OtlpPartialSuccess {
  std::uint64_t rejected = 0;
  std::string message;  // Untrusted.
};

// From the body of a reply of status 200. Empty for a full success.
OtlpPartialSuccess ReadOtlpResponse(std::string_view body);

// From the body of any other reply: the message of its Status, or else the body itself.
std::string ReadOtlpStatus(std::string_view body);

}  // namespace auxreel

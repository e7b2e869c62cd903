// The field numbers of profile.proto, by message, for its writer and its reader.
#pragma once

#include <string_view>

namespace auxreel::pprof {

inline constexpr unsigned kSampleType = 1, kSample = 2, kMapping = 3, kLocation = 4, kFunction = 5;
inline constexpr unsigned kString = 6, kTime = 9, kDuration = 10, kPeriodType = 11, kPeriod = 12;
inline constexpr unsigned kComment = 13, kDefaultSampleType = 14;

inline constexpr unsigned kId = 1;  // Of a mapping, a location and a function.
inline constexpr unsigned kTypeName = 1, kTypeUnit = 2;
inline constexpr unsigned kSampleLocations = 1, kSampleValues = 2, kSampleLabel = 3;
inline constexpr unsigned kLabelKey = 1, kLabelText = 2;
inline constexpr unsigned kMappingStart = 2, kMappingLimit = 3, kMappingOffset = 4;
inline constexpr unsigned kMappingFile = 5, kMappingBuildId = 6, kMappingHasFunctions = 7;
inline constexpr unsigned kMappingHasFiles = 8, kMappingHasLines = 9, kMappingHasInlined = 10;
inline constexpr unsigned kLocationMapping = 2, kLocationAddress = 3, kLocationLine = 4;
inline constexpr unsigned kLineFunction = 1, kLineNumber = 2;
inline constexpr unsigned kFunctionName = 2, kFunctionSystemName = 3, kFunctionFile = 4;

// Starts the comment that holds, as JSON, what the format has no field for. `go tool pprof` does
// not show a comment that starts with '#'.
inline constexpr std::string_view kOwnComment = "#auxreel ";

}  // namespace auxreel::pprof

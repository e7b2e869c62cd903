// The options that describe a recording. Each is a flag, a config key and a request's parameter.
#pragma once

#include "proto/wire/value.h"
#include "recorder/options/arguments.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

// Sets of options. With kFilter and without kWhat, --event, --pid and --tid go to the filter.
namespace option_set {
inline constexpr unsigned kWhat = 1 << 0;
inline constexpr unsigned kEmulate = 1 << 1;
inline constexpr unsigned kItrace = 1 << 2;
inline constexpr unsigned kJobs = 1 << 3;
inline constexpr unsigned kSymfs = 1 << 4;
inline constexpr unsigned kOutput = 1
                                    << 5;  // --format text|jsonl|perf, and what the first two show.
inline constexpr unsigned kBare = 1 << 6;  // --raw, --image, --cpu-model
inline constexpr unsigned kFilter = 1 << 7;
inline constexpr unsigned kTriggers = 1 << 8;  // --when and what goes with it.
inline constexpr unsigned kDecode = kItrace | kJobs | kSymfs;
}  // namespace option_set

// `given`, an object, collects the options that are used, as a request's parameters.
void DeclareOptions(Arguments& arguments, RecordingSpec& spec, unsigned sets,
                    Value* given = nullptr);

}  // namespace auxreel

// Finds the decoding and output options that would have no effect, so that none is ignored.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/event/session.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

// Refuses --itrace letters that only add to events which the other letters do not ask for.
Result<> CheckLetters(const RecordingSpec& options);

// Refuses what cannot be shown of this recording.
Result<> CheckOutputFits(const OutputOptions& output, const Session& session);

// Notices of --itrace letters that this recording gives nothing for. They are not refused, since
// one set of letters is given to recordings of any kind, as with perf.
std::vector<std::string> DescribeIneffectiveLetters(const RecordingSpec& options,
                                                    const Session& session);

}  // namespace auxreel

#pragma once

#include "base/result.h"
#include "proto/event/events.h"
#include "proto/perfdata/writer.h"
#include "recorder/input.h"
#include "recorder/playback.h"

namespace auxreel {

// Writes all of `input`, with its trace undecoded, and finishes the file even if the input fails.
// `with_code` adds the code and names that reading it elsewhere needs.
Result<> CopyRaw(Input& input, PerfDataWriter& writer, bool with_code, const NoticeSink& notice,
                 LossLedger& totals);

}  // namespace auxreel

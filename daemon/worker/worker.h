// The process that does all of one recording's parsing: of trace, programs, debug information,
// jitdumps, perf maps and replayed files. It is auxreeld, executed anew, and gives up every right
// before it reads any of them. calls.h has what it is told and may ask.
#pragma once

namespace auxreel {

// Obeys the daemon on kWorkerSocket until that ends the process. Returns only if it cannot begin.
int RunWorker(const char* segment_id);

}  // namespace auxreel

#pragma once

#include <memory>

#include "base/file.h"
#include "decoder/output/encoder.h"
#include "proto/perfdata/writer.h"

// The `perf` format: recorded records as they are, and synthesized events in the kernel's layout.
// Raw trace is left out, with the records that speak only of it. A live recording's mappings get
// their build ids, and the names that samples mention come before those samples.
namespace auxreel {

// In pipe format, for streams. MakeEncoder() gives the same.
std::unique_ptr<Encoder> MakePerfEncoder(const TaskTable& tasks, Symbolizer& symbols,
                                         ByteSink& sink);

// For files and for compression. It finishes `writer`, which must outlive it. The file lists the
// build ids of what was mapped. Without `symbols` it carries no names.
std::unique_ptr<EventSink> MakePerfFileEncoder(PerfDataWriter& writer, const TaskTable& tasks,
                                               Symbolizer* symbols);

}  // namespace auxreel

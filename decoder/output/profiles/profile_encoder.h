// The stream format `profile`: a line of JSON for each interval, as `report --format json` writes
// it, with "type", "start" and "end".
#pragma once

#include <memory>

#include "decoder/output/encoder.h"
#include "decoder/reader.h"

namespace auxreel {

// Refuses those of `profile` with another format, and the others with it.
Result<> CheckProfileOptions(const OutputOptions& options);

// Refuses what a profile of this recording cannot show.
Result<> CheckProfileFits(const OutputOptions& options, const Session& session);

// It does its own filtering, since call stacks need every branch. `reader` and `sink` must outlive
// it. Owned by the thread that feeds `reader`.
std::unique_ptr<Encoder> MakeProfileEncoder(const OutputOptions& options, const EventFilter& filter,
                                            Reader& reader, ByteSink& sink);

}  // namespace auxreel

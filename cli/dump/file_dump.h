#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "base/result.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

// Lists the header, events, records and PT packets of a perf.data; or, with `counts_only`, how many
// there are of each kind. All that is sound is written before an error of kind kDamaged.
Result<> DumpPerfData(const std::string& path, bool counts_only, ByteSink& sink);

// The same for a file of nothing but PT packets.
Result<> DumpBareTrace(const std::string& path, std::optional<CpuModel> cpu, bool counts_only,
                       ByteSink& sink);

}  // namespace auxreel

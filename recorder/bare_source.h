// A file of PT packets and nothing else, as a recording of one thread, 0, without times.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "proto/event/source.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

Result<std::unique_ptr<Source>> OpenBareSource(const std::string& path, std::optional<CpuModel> cpu,
                                               const std::string& address_filter);

}  // namespace auxreel

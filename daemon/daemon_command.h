// What auxreeld does with its command line: check the config, or serve. On the main thread.
#pragma once

#include "base/result.h"
#include "recorder/options/daemon_options.h"

namespace auxreel {

Result<> RunDaemon(const DaemonOptions& options);

}  // namespace auxreel

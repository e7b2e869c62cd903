// Programs and debug files from the servers in DEBUGINFOD_URLS, through libdebuginfod and its
// cache. Only the command line has this: the daemon never uses the network.
#pragma once

#include <memory>

#include "proto/event/file_opener.h"

namespace auxreel {

// Null if the variable is not set. Progress and failures go to standard error. After one failure
// to reach the servers, they are not asked again.
std::shared_ptr<DebugServer> DebuginfodServer();

}  // namespace auxreel

// The daemon's event loop. Its thread, the server's, owns every socket and makes every decision.
#pragma once

#include <functional>

#include "base/result.h"
#include "daemon/config/config.h"
#include "daemon/recording/launcher.h"
#include "daemon/server/listener.h"

namespace auxreel {

// Runs the daemon on the calling thread until SIGTERM or SIGINT, and then ends every stream in
// order. `reload` gives the config again, at SIGHUP.
void Serve(Listener listener, Launcher& launcher, const Config& config,
           std::function<Result<Config>()> reload);

}  // namespace auxreel

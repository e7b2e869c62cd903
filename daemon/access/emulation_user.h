// Whom the config's `emulate` commands run as. The daemon's own user will not do, since that is an
// admin on the socket. For any thread.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "kernel-iface/emulator/emulated_command.h"
#include "kernel-iface/procfs/live_files.h"

namespace auxreel {

// The account auxreel-emulate or, on a host without it, an id that is set aside for it.
FileRights DefaultEmulationUser();

struct Emulation {
  std::unique_ptr<EmulatedCommand> command;
  FileRights user;
};

// `user` is a name or a number. If it is empty, the command runs as the default user; or as ours,
// if we cannot become another.
Result<Emulation> StartEmulation(const CaptureSpec& spec, const std::string& user);

}  // namespace auxreel

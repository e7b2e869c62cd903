#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "proto/event/capture_spec.h"
#include "proto/event/source.h"

// Intel PT without the hardware: a command runs under qemu-user, and our plugin writes its trace.
namespace auxreel {

struct EmulatorOptions {
  // The command's standard input and output, where they are not ours.
  int stdin_fd = -1;
  int stdout_fd = -1;

  // Closes all other descriptors but standard error, as a service must.
  bool close_other_fds = false;
};

// Starts `spec.command` and records it with its threads and children, until it exits. The only
// event is intel_pt, with its terms. Stop() and `spec.duration` end the command; a source that is
// destroyed without them leaves it running. While nobody calls Next(), the command waits: nothing
// is lost.
Result<std::unique_ptr<Source>> OpenEmulatedSource(const CaptureSpec& spec,
                                                   const EmulatorOptions& options = {});

// Traces a trivial program. Gives the emulator's path, or why it does not work and the remedy.
Result<std::string> ProbeEmulator();

}  // namespace auxreel

// Intel PT without the hardware: a command runs under our Valgrind tool, which reports the blocks
// that run, and the source makes packets, records and time of them.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel-iface/emulator/emulated_command.h"
#include "proto/event/capture_spec.h"
#include "proto/event/source.h"

namespace auxreel {

// Starts `spec.command` and records it with its threads and children, until it exits. The only
// event is intel_pt, with its terms. Stop() and `spec.duration` end the command; a source that is
// destroyed without them leaves it running. While nobody calls Next(), the command waits: nothing
// is lost.
Result<std::unique_ptr<Source>> OpenEmulatedSource(const CaptureSpec& spec,
                                                   const EmulatorOptions& options = {});

// The same for an EmulatedCommand that has been started with `spec`, perhaps by another process.
// Waits until the tool has taken the command or refused it. The source opens no file, and calls
// `host` only from Next() and its destructor.
Result<std::unique_ptr<Source>> ReadEmulator(const CaptureSpec& spec, UniqueFd memory, pid_t pid,
                                             std::unique_ptr<EmulatorHost> host,
                                             UniqueFd true_path = {});

// Traces a trivial program. Gives the emulator's path, or why it does not work and the remedy.
Result<std::string> ProbeEmulator();

}  // namespace auxreel

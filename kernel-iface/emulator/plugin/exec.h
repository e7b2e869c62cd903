#pragma once

#include <cstdint>

#include "kernel-iface/emulator/shared_memory.h"

namespace auxreel::emulator {

// qemu would run the new program natively, so we get in first and run it under a new qemu. Takes
// the arguments of the program's execve. Returns if that cannot be done, with the reason in `slot`,
// and qemu goes on to make the call as it stands.
void ExecUnderEmulator(SharedMemory& shared, Slot& slot, std::uint64_t path,
                       std::uint64_t arguments, std::uint64_t environment);

// The program's execve failed.
void CancelExec(SharedMemory& shared, Slot& slot);

}  // namespace auxreel::emulator

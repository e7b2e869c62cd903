// Builds the command line that runs a program under qemu with our plugin.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/emulator/shared_memory.h"

namespace auxreel::emulator {

// The arguments of execve.
struct Launch {
  std::string path;
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
};

// What runs `program` under qemu, traced into `shared`. Does the kernel's work on a #! line, which
// qemu leaves undone. Fails for all but x86-64 programs that gain no privileges.
Result<Launch> UnderEmulator(Launch program, const SharedMemory& shared);

// An argv or envp that points into `strings`.
std::vector<char*> PointersTo(std::vector<std::string>& strings);

}  // namespace auxreel::emulator

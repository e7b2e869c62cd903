// The program's execve and execveat. The core's own would lose argv[0], change the environment,
// and end the process if the call failed.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Runs the new program under a new tool. What that cannot run is left to the kernel, which runs it
// untraced or gives the right error.
BeforeCall BeforeExec;

// The core and the tool keep a few descriptors above the program's limit. This keeps those from
// showing, and lets the program change its limit as it otherwise could.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Before the core sets its own aside: moves one of ours among them.
Int MoveOutOfReach(Int inherited);

// After it has.
void RestoreFileLimit(void);

// Puts the program's limit in force for an exec, and takes that back if the exec fails.
void PassOnFileLimit(void);
void TakeBackFileLimit(void);

BeforeCall BeforePrlimit;

// After a successful getdents64.
void HideOwnDescriptors(ThreadId thread, const UWord* arguments, UWord result);

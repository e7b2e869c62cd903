// Tells the recorder of executable maps, and knows which code can differ from its file.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Asks the core for the maps that the program starts with.
void TrackFirstMaps(void);

// Finds the maps that a successful system call has made.
void TrackMaps(UInt number, const UWord* arguments, UWord result);

enum CodeOrigin OriginOf(Addr start, SizeT size);

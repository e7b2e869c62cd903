// The process's side of its slot in the shared memory. A process that has no slot, or whose
// recorder has gone, writes to a ring that nobody reads.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Maps the shared memory and takes a slot, for a new program.
void OpenStream(Int memory_fd);

// In a child, leaves the parent's slot for one of its own. Gives the parent's.
UInt ForkStream(void);

Int MemoryDescriptor(void);
Bool IsRecorderThere(void);

// Translated code stores a block's number where this points, and advances it.
Addr HeadAddress(void);

// Waits until this many blocks can run with no look at the room in the ring.
void MakeRoomForBlocks(UInt count);

void SendWithTail(enum MessageKind kind, const void* body, SizeT size, const void* tail,
                  SizeT tail_size);

static inline void Send(enum MessageKind kind, const void* body, SizeT size) {
  SendWithTail(kind, body, size, NULL, 0);
}

// For a body that starts with a reading of the clock, which this fills in.
void SendWithClock(enum MessageKind kind, void* body, SizeT size);

// Waits until the recorder has not only read all that was sent, but acted on it.
void PauseForRecorder(void);

// Has the recorder sweep at once.
void RingDoorbell(void);

// A child of vfork shares its parent's memory, but two processes cannot share the core's. So the
// child is a copy that keeps a journal of what it writes, and the parent, which waits for it to
// exec or exit, then writes the same.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Before the fork. Gives a descriptor, or minus the error.
Int CreateJournal(void);

// In every new child: with the journal, or -1 if it does not share memory.
void KeepJournal(Int journal);

// Adds the code that notes what a statement writes, if a journal is kept.
void AddJournalEntry(IRSB* block, const IRStmt* statement);

// After a successful system call. The parent cannot follow one that maps or unmaps memory.
void TrackJournal(UInt number);

// In the child, before it execs or ends.
void WriteJournal(void);

// In the parent. Closes the descriptor.
void ReplayJournal(Int journal);

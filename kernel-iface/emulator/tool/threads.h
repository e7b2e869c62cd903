// Tells the recorder which thread runs, and where each one leaves its code and comes back.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Asks the core for the events of threads and signals.
void TrackThreads(void);

// The first message of a new program, and of a child that `thread` has forked.
void ReportProgram(const HChar* path);
void ReportChild(ThreadId thread);

// Whether the process may have another thread. If not, the recorder is told.
Bool HasRoomForThread(void);

// The running thread has made a new one.
void ReportThread(Int tid);

void EnterKernel(ThreadId thread);
void LeaveKernel(ThreadId thread);

// The running thread has left its code, unless that is known already.
void Interrupt(Addr ip, UWord cause);

// Finds the threads that a successful system call has renamed.
void TrackNames(ThreadId thread, UInt number, const UWord* arguments, UWord result);

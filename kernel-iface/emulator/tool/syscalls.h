// The program's system calls: each is told to the recorder, and those that make a thread, a process
// or a program go through the tool.
#pragma once

void TrackSyscalls(void);

// What the Valgrind tool and the recorder share: one file in memory, with a slot for each process.
// A slot has a ring of 32-bit words. A word is the number of a block that has begun to run, or
// starts a message. This header is both C and C++.
//
// Record locks on the file say who is alive, since the kernel drops them however a process ends:
// byte N is locked by the process in slot N, and byte kRecorderLock by whoever started the command.
//
// The traced program can write over all of it, so the recorder trusts none of it.
#pragma once

#include <linux/types.h>

#ifdef __cplusplus
namespace auxreel::emulator {
#endif

enum {
  kAbiVersion = 2,

  kMaxProcesses = 1024,     // At a time.
  kMaxThreads = 1024,       // At a time, in one process.
  kThreadNumbers = 1100,    // Valgrind's, from 1. A thread keeps its number a moment past its end.
  kBlockNumbers = 1 << 21,  // More than Valgrind keeps translations of.
  kMaxBlockInstructions = 32,
  kNameSize = 16,

  kRecorderLock = kMaxProcesses,
  kMemoryHeaderSize = 8192,  // The slots follow.
  kSlotHeaderSize = 4096,    // The ring follows.
};

// The tool's command line.
enum {
  kMemoryArgument = 1,  // The descriptor of the shared memory.
  kProgramArgument,     // That of the ELF file to run, or -1 to find it from the path.
  kSignalMaskArgument,  // The signals that the program starts with blocked, in decimal.
  kPathArgument,        // The path that was given to exec.
  kFirstProgramArgument,
};

struct MemoryHeader {
  __u32 version;
  __u32 slot_count;
  __u32 ring_words;
  __u32 doorbell;  // A futex: 1 asks for a sweep.
  __u32 untraced_processes;
  __u32 live[kMaxProcesses];  // Set by the process that takes a slot, and cleared by the recorder.
};

struct SlotHeader {
  __u64 head;          // Where the next word goes, as an address in the process.
  __u64 ring_address;  // The same of the ring's first word.
  __u32 tail;          // A futex: the index of the first word that is not yet read.
  __u32 paused;        // A futex: set by the process, and cleared once all it wrote is acted on.
};

// A message starts with the word kind << kKindShift | size, and `size` bytes follow, padded to a
// word. No kind is zero, so no such word is a block's number.
enum { kKindShift = 24 };

enum MessageKind {
  kWrap = 1,  // The next word is the ring's first.

  // These start with a reading of CLOCK_MONOTONIC, which orders the processes among each other.
  kProgram,      // StartMessage, the first after an exec.
  kChild,        // StartMessage, the first after a fork. The parent waits until it is written.
  kLeaveKernel,  // ClockMessage.
  kProgress,     // ClockMessage, now and then from a process that makes no system calls.

  kEnterKernel,  // ClockMessage.
  kInterrupt,    // InterruptMessage.
  kBlock,        // BlockMessage, and the block's bytes.
  kMap,          // MapMessage, and the file's path if it has one.
  kThread,       // ThreadMessage, from the thread that creates it.
  kSwitch,       // ThreadMessage: all that follows is about this thread.
  kName,         // ThreadMessage.
  kThreadEnd,
  kExec,     // ExecMessage, and a path. If the call fails, kLeaveKernel follows.
  kRefusal,  // The same, as the only message: the command cannot be run.
  kEnd,      // The process ends of its own accord, or of a signal that it could see coming.
  kMishap,   // MishapMessage.
  kLog,      // Text from Valgrind's core.
};

struct StartMessage {
  __u64 clock;
  __s32 pid;
  __s32 parent_pid;
  __u32 thread;       // The number of its one thread.
  __u32 parent_slot;  // A child has its parent's blocks.
  char name[kNameSize];
};

struct ClockMessage {
  __u64 clock;
  __u64 slept;  // In the system call that it leaves.
};

enum InterruptCause {
  kBySwitch,
  kBySignal,
  kByFault,  // Of the instruction at `ip`, which may be in the midst of the block.
};

// The thread has left its code, and the instruction at `ip` has not run.
struct InterruptMessage {
  __u64 ip;
  __u64 cause;
};

enum CodeOrigin {
  kFileAsItIs,
  kWritableFile,  // The bytes need not be the file's.
  kGenerated,
};

// Gives a number to instructions of which only the last can branch. Numbers are used again.
struct BlockMessage {
  __u64 start;
  __u32 number;
  __u16 origin;
  __u16 count;
  __u8 lengths[kMaxBlockInstructions];
};

struct MapMessage {
  __u64 start;
  __u64 size;
  __u64 file_offset;
  __u64 device;
  __u64 inode;
  __u64 prot;
};

struct ThreadMessage {
  __u32 number;
  __s32 tid;
  char name[kNameSize];
};

// Why a program does not run under the tool.
enum Obstacle {
  kNoObstacle,
  kCannotRun,  // Nor could the kernel.
  kUnreadable,
  kUnknownFormat,
  kOtherArchitecture,
  kPrivileged,
  kScriptsTooDeep,
  kIsEmulator,
  kToolUnreachable,
};

struct ExecMessage {
  __u32 obstacle;
  __s32 error;
  __u32 of_interpreter;  // The path is that of a script's interpreter, or of a program's loader.
};

enum Mishap { kUnknownInstruction, kTooManyThreads, kVforkChildMapped, kMishapCount };

struct MishapMessage {
  __u64 mishap;
  __u64 ip;
  __u8 bytes[4];  // At `ip`.
};

#ifdef __cplusplus
}  // namespace auxreel::emulator
#endif

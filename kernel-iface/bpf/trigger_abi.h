#pragma once

// What triggers.bpf.c and its loader share. This is C.

#include <linux/types.h>

enum { kMaxTriggers = 16, kMaxTimedThreads = 16 };

// An attachment's cookie is the index of its trigger, and these flags.
enum {
  kCookieIndex = kMaxTriggers - 1,
  kCookieReportsCallers = 1 << 8,
  kCookieInLoop = 1 << 9,
  kCookieOnGoroutine = 1 << 10,
};

enum HitKind {
  kHitCall,
  kHitSlowCall,
  kHitSignal,
  kHitExit,
  kHitOffCpu,
  kHitNewCaller,  // No trigger: a function that may leave by a jump was called from a new place.
};

// Times are CLOCK_MONOTONIC's, and ids are those of the loader's pid namespace.
struct TriggerHit {
  __u64 start;
  __u64 time;
  __u64 return_address;
  __u64 goroutine;  // The address of its `g`, for a slow call in Go.
  __u32 kind;
  __u32 trigger;  // For the kinds that come from a function.
  __s32 pid;
  __s32 tid;
  __s32 signal;
};

struct TriggerSettings {
  __u64 slow_call_ns[kMaxTriggers];
  __u64 off_cpu_ns;
  __u64 signals;  // Bit 0 is signal 1.
  __u32 pid_namespace;
  __s32 own_pid;
  __s32 timed_threads[kMaxTimedThreads];  // With `times_every_call`: only these, unless all are 0.
  __u8 times_every_call;                  // Into a histogram, and none fires.
  __u8 every_process;
  __u8 in_cgroup;         // Only what is in `watched_cgroup`, or below it, at the time.
  __u8 children_count;    // They are as much the target as their parents, as on a CPU.
  __u8 drops_privileged;  // A process that gains privileges by exec is watched no further.
};

// The histogram has 2^kDurationBits buckets for each power of two of nanoseconds.
enum { kDurationBits = 8, kDurationBuckets = (64 - kDurationBits + 1) << kDurationBits };

struct DurationBucket {
  __u64 count;
  __u64 largest;
};

// Why a process is watched.
enum WatchReason { kWatchedAsChild = 1, kWatchedByName };

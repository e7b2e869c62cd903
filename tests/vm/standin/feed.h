#pragma once

// How a program hands the stand-in PMU the trace that hardware would have written. For C and C++.

#include <linux/ioctl.h>
#include <linux/types.h>

#define STANDIN_DEVICE "/dev/standin_pt"
#define STANDIN_MAX_FEED 65536

struct StandinFeed {
  __u64 data;
  __u32 size;
  __u32
      tsc_at;  // Where the PMU writes the TSC's low 7 bytes, in the caller's copy too; 0: nowhere.
  __u64 ip;    // What address filters see.
  __u32 cpu;   // Set by the PMU.
  __u32 aux_flags;  // For the next AUX record.
};

// Gives the count of bytes that went into the AUX area: fewer than `size` if it ran full, and none
// if a filter rules `ip` out. Fails with EAGAIN if the caller is not being traced.
#define STANDIN_FEED _IOWR('t', 0xa0, struct StandinFeed)

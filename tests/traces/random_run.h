#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "proto/event/events.h"
#include "tests/traces/program.h"
#include "tests/traces/recording.h"
#include "tests/traces/trace.h"

namespace auxreel::test {

// What the simulated CPU does beside branches, system calls, interrupts, MTC and PSB.
struct Quirks {
  bool cyc = false;
  bool long_tnt_and_deferred_tips = false;
  bool markers = false;  // PTWRITE, transactions, power events and changes of frequency.
  bool overflows = false;
  std::size_t psb_bytes = 512;
  bool fillers = false;  // PIPs, empty TNTs, and timing packets before deferred TIPs.
  bool return_compression = true;
};

// Each of the low four bits turns one on. The next gives fillers, and in some no compression.
inline Quirks QuirksOf(std::size_t bits) {
  return {.cyc = (bits & 1) != 0,
          .long_tnt_and_deferred_tips = (bits & 2) != 0,
          .markers = (bits & 4) != 0,
          .overflows = (bits & 8) != 0,
          .fillers = (bits & 16) != 0,
          .return_compression = (bits & 24) != 24};
}

// How such a trace says that it was recorded.
inline Recording::Options OptionsOf(const Quirks& quirks) {
  return {.terms = pt_config::kPowerEvents | (quirks.cyc ? pt_config::kCyc : 0) |
                   (quirks.return_compression ? 0 : pt_config::kNoReturnCompression)};
}

struct RandomRun {
  Program code{0x400000};
  Trace trace;
  std::vector<Branch> path;  // Addresses and flags. It has no entries for overflows.
  std::map<std::uint64_t, std::uint64_t> times_run;  // Of each instruction that did.
};

// A random program, and the trace of one random way through it.
RandomRun MakeRandomRun(std::uint64_t seed, std::size_t trace_bytes, const Quirks& quirks);

}  // namespace auxreel::test

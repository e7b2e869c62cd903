#pragma once

#include <cstdint>
#include <vector>

// A routine whose Intel PT trace is known, for programs that run beside the stand-in PMU.
//
//   round_start: call round_leaf      round_leaf: ret
//                dec  %edi
//                jnz  round_start
//                ret
namespace auxreel::test {

struct Round {
  bool traced = false;    // An event was running.
  bool complete = false;  // All of the trace went in: there was room, and no filter in the way.
  std::uint32_t cpu = 0;
  std::vector<std::uint8_t> bytes;  // What went in.
};

// Runs `loops` loops, at most 100,000, and feeds the PMU their trace: PSB+ with the time, trace
// begin, a call and a return for each loop and a jump between loops, and trace end.
Round RunRound(unsigned loops, std::uint32_t aux_flags = 0);

}  // namespace auxreel::test

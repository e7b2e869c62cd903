// What the decoder is told of a recording before it starts. Plain values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/pt/engine.h"
#include "decoder/pt/function_extent.h"
#include "proto/event/events.h"
#include "proto/record/time.h"

namespace auxreel::pt {

// The errata that need to be known of, by Intel's names. BDM70, SKD010, SKL168 and APL11 are
// harmless to tolerate on every CPU, and SKL014 is covered by knowing the address filters.
struct Errata {
  bool bdm64 = false;   // The branch just before a transaction aborts may have a wrong target.
  bool skd007 = false;  // An OVF may cut a CYC short.
  bool skd022 = false;  // A VM entry that stops tracing may send a FUP.
  bool skz84 = false;   // In a guest, a TMA may be junk and a byte too long.
  bool apl12 = false;   // An OVF may be followed by a FUP although tracing is off.
  bool fup_after_branch = false;  // A FUP may name the instruction after an indirect branch.

  // From a Session's cpu_id.
  static Errata Of(std::string_view cpu_id);
};

// A range that the hardware was told to trace within, or to stop in.
struct AddressFilter {
  bool stops = false;
  std::uint64_t start = 0;  // An offset in `file`, or an address if there is none.
  std::uint64_t size = 0;
  std::string file;
};

// From the kernel's syntax. What cannot be read is left out.
std::vector<AddressFilter> ParseFilters(std::string_view text);

// How a trace was recorded, and what is wanted from it. The same for all streams of a recording.
struct Config {
  bool has_branches = true;
  bool has_cyc = false;
  bool has_event_trace = false;
  bool return_compression = true;
  std::optional<TimeConversion> time;  // None: events have no time.
  unsigned mtc_shift = 0;
  std::uint32_t tsc_ctc_numerator = 0;
  std::uint32_t tsc_ctc_denominator = 0;
  std::uint32_t max_non_turbo_ratio = 0;
  bool bare = false;  // Event Trace and a CR3 filter may or may not have been on.
  Errata errata;
  std::vector<AddressFilter> filters;

  // The address of __switch_to, if threads are to change at the branch to it.
  std::uint64_t switch_address = 0;

  std::uint16_t wanted_branches = 0;  // Those with any of these flags become Branches.
  std::uint32_t wanted_steps = 0;     // Those of any of these kinds become Steps.
  std::uint16_t ipc_branches = 0;     // Wanted ones that have a Step first, if cycles have passed.
  FunctionExtent function_extent;     // See DecodeOptions, for this and the next.
  bool time_marks = false;
  bool counts = false;  // Tell what ran: blocks, and edges but for returns and indirect jumps.
  bool counts_indirect_jumps = false;
  std::uint64_t instruction_period = 0;
  std::uint64_t tick_period = 0;  // A power of two. At most one of the periods is set.
  unsigned quick = 0;             // 1: no code is walked. 2: only PSB+ is read.
  bool resume_early = false;
  bool count_cycles = false;
  bool approximate_ipc = false;
  bool log = false;
  Engine engine = Engine::kFastest;

  [[nodiscard]] PerfTime PerfTimeOf(Tsc tsc) const {
    return time && tsc.ticks != 0 ? time->ToPerfTime(tsc) : PerfTime{};
  }

  // Whether counts are wanted of where a branch went that the code does not settle.
  [[nodiscard]] bool CountsTargetsOf(std::uint16_t flags) const {
    if (flags == branch_flag::kBranch) return counts_indirect_jumps;
    return counts && flags != (branch_flag::kBranch | branch_flag::kReturn);
  }

  // Whether a branch changes neither the code space nor the thread.
  [[nodiscard]] bool KeepsContext(std::uint64_t from, std::uint64_t to) const {
    return !IsKernelAddress(from ^ to) && to != switch_address;
  }
};

}  // namespace auxreel::pt

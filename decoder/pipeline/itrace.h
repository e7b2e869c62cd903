// The --itrace option, parsed to a plain value.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/result.h"

namespace auxreel {

inline constexpr std::string_view kDefaultItrace = "crxwpoIe";

// What to synthesize from trace: the letters of --itrace, with perf's meanings.
struct Itrace {
  enum class PeriodUnit { kInstructions, kTicks, kNanoseconds };

  bool branches = false;  // b, or c and r, which narrow it.
  bool calls = false;
  bool returns = false;

  bool instructions = false;  // i
  bool cycles = false;        // y
  PeriodUnit period_unit = PeriodUnit::kNanoseconds;
  std::uint64_t period = 100'000;

  bool transactions = false;  // x
  bool ptwrites = false;      // w
  bool power = false;         // p
  bool pebs = false;          // o
  bool event_trace = false;   // I

  bool errors = false;         // e
  bool hide_overflow = false;  // e-o
  bool hide_lost = false;      // e-l
  bool log = false;            // d
  bool log_records = false;
  bool log_errors_only = false;
  bool log_to_stdout = false;

  bool callchain = false;      // g
  bool add_callchain = false;  // G
  unsigned callchain_size = 16;
  bool branch_stack = false;      // l
  bool add_branch_stack = false;  // L
  unsigned branch_stack_size = 64;

  std::uint64_t skip = 0;        // s
  unsigned quick = 0;            // q, qq
  bool approximate_ipc = false;  // A
  bool timeless = false;         // Z
};

// No letters at all mean "iybxwpoIe". A letter that is not supported is refused by name.
Result<Itrace> ParseItrace(std::string_view letters);

}  // namespace auxreel

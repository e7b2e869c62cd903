// How much a recording's worker is to do just now, from the state of its source and its budget.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>

#include "daemon/budget.h"
#include "daemon/config/config.h"
#include "daemon/worker/calls.h"

namespace auxreel {

// What trace has lately taken to decode and encode. A batch may also pay for something that is done
// once, such as reading a program's symbols, so the quickest of the last few counts.
class DecodingCost {
 public:
  void Note(std::uint64_t trace_bytes, std::chrono::duration<double> taken);
  [[nodiscard]] double seconds_a_byte() const;

 private:
  std::array<double, 3> latest_{};
};

struct Circumstances {
  SourceKind kind = SourceKind::kKernel;
  bool member = false;
  bool stopping = false;
  bool overdue = false;  // It was stopped long ago, and must wait for no subscriber now.
  SourceStatus source;
  std::size_t share = 0;  // What the source's queue holds.
  DecodingCost cost;
  Pressure pressure;
};

// Also those of a flight recorder, which Input::Status() hides from `queued_bytes`.
std::uint64_t WaitingBytes(const SourceStatus& source);

call::Load ChooseLoad(const Circumstances& now);

}  // namespace auxreel

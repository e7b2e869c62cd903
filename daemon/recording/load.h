// How much a recording's worker is to do just now, from the state of its source and its budget.
#pragma once

#include <cstddef>

#include "daemon/budget.h"
#include "daemon/config/config.h"
#include "daemon/worker/calls.h"

namespace auxreel {

struct Circumstances {
  SourceKind kind = SourceKind::kKernel;
  bool member = false;
  bool stopping = false;
  bool overdue = false;  // It was stopped long ago, and must wait for no subscriber now.
  SourceStatus source;
  std::size_t share = 0;      // What the source's queue holds.
  double seconds_a_byte = 0;  // What trace has lately taken to decode and encode.
  Pressure pressure;
};

// Also those of a flight recorder, which Input::Status() hides from `queued_bytes`.
std::uint64_t WaitingBytes(const SourceStatus& source);

call::Load ChooseLoad(const Circumstances& now);

}  // namespace auxreel

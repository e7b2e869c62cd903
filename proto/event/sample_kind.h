#pragma once

#include <cstdint>

#include "proto/event/events.h"

// What those who consume samples must know of them beyond their layout.
namespace auxreel {

enum class SampleKind {
  kCounter,     // A share of cycles, time, faults or the like.
  kBranch,      // One taken branch, from `ip` to `addr`.
  kTracepoint,  // With its fields in RAW.
  kPayload,     // One of SynthConfig, with its payload in RAW.
};

inline SampleKind KindOf(const Attr& attr) {
  if (attr.type == PERF_TYPE_TRACEPOINT) return SampleKind::kTracepoint;
  if (attr.type == kSynthType) return SampleKind::kPayload;
  const bool every_branch = attr.type == PERF_TYPE_HARDWARE &&
                            attr.config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS && !attr.freq &&
                            attr.sample_period == 1 && attr.Has(PERF_SAMPLE_ADDR);
  return every_branch ? SampleKind::kBranch : SampleKind::kCounter;
}

// Stands in a call chain, with a cookie after it, for user frames that a later record brings.
inline constexpr auto kUserDeferred = static_cast<std::uint64_t>(-640);

struct ChainFrame {
  std::uint64_t address = 0;
  bool foreign = false;      // In a guest or the hypervisor, so the host's maps do not name it.
  bool interrupted = false;  // The first of its context. Any other address follows a call.
};

// Visits the frames of a sample's call chain, innermost first, without the context markers.
template <typename Visit>
void ForEachFrame(const Sample& sample, Visit visit) {
  ChainFrame frame{.foreign = IsGuestMode(sample.misc), .interrupted = true};
  for (const std::uint64_t word : sample.callchain) {
    if (word == kUserDeferred) return;  // Its frames never came.
    if (word >= PERF_CONTEXT_MAX) {
      frame.foreign = word != PERF_CONTEXT_KERNEL && word != PERF_CONTEXT_USER;
      frame.interrupted = true;
      continue;
    }
    frame.address = word;
    visit(frame);
    frame.interrupted = false;
  }
}

}  // namespace auxreel

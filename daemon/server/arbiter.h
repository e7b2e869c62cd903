// Who gets the host's PT. The kernel allows one PT event on a task or a CPU, and never per-task and
// CPU-wide ones together. These functions keep no state.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/config/config.h"
#include "kernel-iface/capture/kernel_source.h"

namespace auxreel {

// What a recording needs of the host's PT.
struct PtClaim {
  CaptureSpec spec;  // Without what does not bear on sharing.
  std::optional<Duty> duty;
  std::optional<PtUse> use;  // Unknown on a host that lacks PT.

  // A member's source is opened with that user's rights, so nobody else can share it.
  std::optional<uid_t> member;

  bool operator==(const PtClaim&) const = default;
};

// Nothing if it does not use the host's PT.
std::optional<PtClaim> ClaimOf(const RecordingConfig& config, std::optional<uid_t> member = {});

// Without the kernel's code, its trace would decode to nothing but gaps.
Result<> CheckKernelCode(const PtClaim& claim);

struct PtHolder {
  PtClaim claim;
  std::string name;  // Of a recording that uses it; a configured one, if any does.
  bool configured = false;
  bool ending = false;
};

// Indexes are of holders.
struct PtVerdict {
  std::optional<std::size_t> share;
  std::vector<std::size_t> displace;
  std::vector<std::size_t> await;  // To be over first; with those that are displaced.
};

// A refusal names the recording in the way.
Result<PtVerdict> Arbitrate(const PtClaim& claim, bool configured,
                            std::span<const PtHolder> holders);

// A message for each configured recording that cannot run beside an earlier one.
std::vector<std::string> FindConflicts(const Config& config);

}  // namespace auxreel

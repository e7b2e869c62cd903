// The Source that records with perf_event_open. It owns the drain thread, which fills a BatchQueue
// for whoever calls Next().
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/quota.h"
#include "base/result.h"
#include "kernel-iface/pmu/address_filter.h"
#include "proto/event/capture_spec.h"
#include "proto/event/source.h"

namespace auxreel {

struct KernelSourceOptions {
  // What may wait for Next(). Beyond it, samples and trace are dropped, and then side-band records.
  std::size_t queue_bytes = std::size_t{64} << 20;

  // No kernel address in any form: events that say nothing of privilege become user-only, and a
  // spec that asks for more (`:k`, tracepoints, branch stacks, a CPU-wide target) is refused.
  bool user_only = false;

  // The user for whom we record, where that is not ourselves. The recording fails as soon as one of
  // its processes is no longer theirs to debug, and nothing from after that moment is delivered.
  std::optional<uid_t> owner;

  // What that user may have of descriptors, and of bytes in rings.
  std::shared_ptr<Quota> descriptors;
  std::shared_ptr<Quota> ring_bytes;

  // Asked of each process that is part of the target only as another's descendant.
  std::function<Result<>(std::int32_t pid)> may_record;

  // The process that reads the recording, which like ourselves is no part of any family.
  std::int32_t reader_pid = 0;

  // Runs once the events are open and still disabled. Its failure is OpenKernelSource()'s.
  std::function<Result<>()> before_enable;

  // Runs after that, while `spec.command` is forked and not yet executed.
  std::function<Result<>(std::int32_t pid)> before_exec;

  // Runs once side-band records are live, and before trace and samples are.
  std::function<Result<>()> before_trace;

  // For address filters that name a symbol.
  SymbolLocator locate_symbol;

  // PT publishes only when it stops, so trace that has waited this long is flushed. Zero says that
  // nobody decodes the trace as it comes: it is never flushed, Batch::trace_until stands still for
  // as long as a traced thread runs quietly, and the trace of whole CPUs keeps our own work.
  std::chrono::milliseconds trace_flush_interval{100};

  // A snapshot leaves out the rings that nothing has been written to for this long.
  std::optional<std::chrono::nanoseconds> snapshot_reach;

  // How often the rings are read while data comes, if that is to be less often than usual.
  std::optional<std::chrono::milliseconds> busy_sweep_interval;
};

// How a recording would use Intel PT. Two recordings that agree in this and in their targets can
// share a source.
struct PtUse {
  std::uint64_t config = 0;
  bool user = false;
  bool kernel = false;
  bool cpu_wide = false;  // The kernel never runs such an event beside a per-task one.
  bool per_thread = false;
  bool overwrite = false;  // --snapshot or --aux-sample.
  std::string filter;
  bool operator==(const PtUse&) const = default;
};

// Nothing if `spec` would not use PT on this host. Fails as OpenKernelSource() would for a spec
// that is wrong in itself; does not look at the target.
Result<std::optional<PtUse>> PlannedPtUse(const CaptureSpec& spec,
                                          const KernelSourceOptions& options = {});

// Starts recording, and returns once the events are live. The source ends with its tasks, after
// `spec.duration`, or at Stop(). `spec.command` is run with our stdio, and gets SIGTERM in the last
// two cases; a source that fails, or is destroyed without Stop(), leaves it running. A busy PMU is
// an error with errnum EBUSY.
//
// Times are CLOCK_MONOTONIC's, unless Session::pt has a conversion: then they follow the TSC.
//
// `spec.snapshot` needs PT. Samples and side-band records flow as ever. Snapshot() copies the rings
// before it returns, and each call gives a batch marked `snapshot`. A chunk's `reference` is when
// its ring was copied, and it is `after_loss` if older trace has been overwritten. The end of the
// recording takes a snapshot too.
Result<std::unique_ptr<Source>> OpenKernelSource(const CaptureSpec& spec,
                                                 const KernelSourceOptions& options = {});

}  // namespace auxreel

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/buffer_sizes.h"
#include "kernel-iface/capture/mapping.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/capture/poller.h"
#include "kernel-iface/capture/target.h"
#include "kernel-iface/capture/trace_progress.h"
#include "kernel-iface/ring/ring_pair.h"

namespace auxreel {

// What the buffers of one recording have in common.
struct BufferContext {
  const Host& host;
  const Plan& plan;
  Poller& poller;
  BufferSizes sizes;
  std::size_t buffer_count = 0;
  EventTable instances;         // Of all the events that were ever opened.
  std::uint64_t aux_flags = 0;  // Of all AUX records so far.
};

// A moment, by the two clocks of a recording.
struct Instant {
  PerfTime time;
  Tsc tsc;
};

// What a drain saw that the recording must act on.
struct Findings {
  std::optional<PerfTime> records_resumed;  // Records were lost, until this time.
  bool forked = false;
};

// The ring and AUX area of one CPU or thread, with the events that write to them.
class EventBuffer {
 public:
  enum class Kind { kSideband, kData, kTrace };  // Trace is one of the data events.

  EventBuffer(BufferContext& context, StreamLabel label, PerfTime now);
  EventBuffer(const EventBuffer&) = delete;
  EventBuffer& operator=(const EventBuffer&) = delete;
  ~EventBuffer();

  // Opens, disabled, the events that apply to `subject` here. A thread that has exited is passed
  // over.
  Result<> Attach(const Subject& subject);

  // Enables the events, except those that wait for an exec.
  void Start(Kind kind);
  void Enable(Kind kind);
  void Disable(Kind kind);

  // Stops and starts the trace, which publishes it, and revives it after a truncation.
  void CycleTrace(PerfTime now);

  // Returns whether the trace needs CycleTrace().
  bool Drain(Batch& batch, Instant now, Findings& findings);
  [[nodiscard]] bool HasRecords() const { return rings_ && rings_->HasRecords(); }
  void Snapshot(Batch& batch, Instant now);

  // The kernel tells of lost records only ahead of a later one. This tells of the last ones.
  void ReportFinalLoss(Batch& batch, PerfTime now);

  // Whether all of its tasks have exited. Call it when the poller has news.
  bool Ended();

  [[nodiscard]] PerfTime TraceUntil(PerfTime horizon);
  [[nodiscard]] StreamLabel Successor() const;

 private:
  struct OpenEvent {
    UniqueFd fd;
    const EventConfig* config;
    std::uint64_t id;
  };

  [[nodiscard]] bool Applies(const EventConfig& config, const Subject& subject) const;
  [[nodiscard]] UniqueFd Open(const EventConfig& config, const Subject& subject, int leader) const;
  Result<> Adopt(UniqueFd fd, std::size_t index, const Subject& subject);
  Result<> Map(int fd, bool with_aux);
  void Control(Kind kind, unsigned long request, bool also_waiting) const;
  void Observe(ByteSpan records, Findings& findings);

  BufferContext& context_;
  StreamLabel label_;
  std::vector<OpenEvent> events_;
  std::optional<MappedPages> ring_;
  std::optional<MappedPages> aux_;
  std::optional<RingPair> rings_;
  TraceProgress progress_;
  std::uint64_t reported_lost_ = 0;

  // A wake-up reaches every event of a ring, so the poller needs only one that has not hung up:
  // the last of these.
  std::vector<int> living_;
  int watched_ = -1;
};

}  // namespace auxreel

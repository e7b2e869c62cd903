#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/buffer_drain.h"
#include "kernel-iface/capture/buffer_sizes.h"
#include "kernel-iface/capture/mapping.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/capture/poller.h"
#include "kernel-iface/capture/target.h"
#include "kernel-iface/capture/trace_writers.h"

namespace auxreel {

// What the buffers of one recording have in common.
struct BufferContext {
  const Host& host;
  const Plan& plan;
  Poller& poller;
  BufferSizes sizes;
  std::size_t buffer_count = 0;
  const KernelSourceOptions& options;
  EventTable instances;  // Of all the events that were ever opened.
  TaskCounts task_counts;

  [[nodiscard]] Instant Now() const;
};

// The ring and AUX area of one CPU or thread, with the events that write to them. BufferSet's locks
// guard it: the drain lock drain() and Ended(), the control lock the events, and both Attach().
class EventBuffer {
 public:
  enum class Kind { kSideband, kData };  // Trace is one of the data events.

  EventBuffer(BufferContext& context, StreamLabel label) : context_(context), label_(label) {}
  EventBuffer(const EventBuffer&) = delete;
  EventBuffer& operator=(const EventBuffer&) = delete;
  ~EventBuffer();

  // Opens, disabled, the events that apply to `subject` here. A thread that has exited is passed
  // over.
  Result<> Attach(const Subject& subject);

  // Adds the events that have been opened to the context's instances.
  void ListInstances();

  // Enables the events, except those that wait for an exec.
  void Start(Kind kind);
  void Enable(Kind kind);
  void Disable(Kind kind);

  // The kernel tells of lost records only ahead of a later one. This tells of the last ones.
  void ReportFinalLoss(Batch& batch, PerfTime now);

  // Whether all of its tasks have exited. Call it when the poller has news.
  bool Ended();

  // What Ended() last found, with no system call.
  [[nodiscard]] bool has_ended() const { return watched_ < 0; }

  // Null until an event has been opened.
  [[nodiscard]] BufferDrain* drain() { return drain_ ? &*drain_ : nullptr; }

  // The same, where there is an AUX area.
  [[nodiscard]] BufferDrain* trace_drain() { return aux_ ? drain() : nullptr; }

  [[nodiscard]] TraceWriters& writers() { return writers_; }
  [[nodiscard]] const StreamLabel& label() const { return label_; }

  // The label of a buffer that takes this one's place.
  [[nodiscard]] StreamLabel Successor();

 private:
  struct OpenEvent {
    UniqueFd fd;
    std::size_t index;  // In the plan.
    std::uint64_t id;
    std::int32_t subject;
    Quota::Lease lease;
  };

  [[nodiscard]] bool Applies(const EventConfig& config, const Subject& subject) const;
  [[nodiscard]] UniqueFd Open(const EventConfig& config, const Subject& subject, int leader) const;
  Result<> Adopt(UniqueFd fd, std::size_t index, const Subject& subject);
  Result<> Map(int fd, bool with_aux);
  void Control(Kind kind, unsigned long request, bool also_waiting) const;

  BufferContext& context_;
  StreamLabel label_;
  std::vector<OpenEvent> events_;
  TraceWriters writers_;
  Quota::Lease ring_lease_;
  std::optional<MappedPages> ring_;
  std::optional<MappedPages> aux_;
  std::optional<BufferDrain> drain_;

  // A wake-up reaches every event of a ring, so the poller needs only one that has not hung up:
  // the last of these.
  std::vector<int> living_;
  int watched_ = -1;
};

}  // namespace auxreel

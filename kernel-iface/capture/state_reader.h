#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernel-iface/capture/plan.h"
#include "kernel-iface/capture/target.h"

namespace auxreel {

// Makes records of the tasks and maps that /proc shows: at the start, and again once side-band
// records have been lost. Reading a map waits for its process's lock, so the later readings have a
// thread of their own. Owned by the drain thread.
class StateReader {
 public:
  // The references must outlive it.
  StateReader(const Host& host, const Plan& plan, const Target& target)
      : host_(host), plan_(plan), target_(target) {}

  // Returns notices.
  std::vector<std::string> ReadAtStart(Bytes& out);

  // A process that is moved into a cgroup brings no record of its name and maps. This finds such
  // processes in a sweep's records, for the next Poll() to read.
  void FindNewcomers(ByteSpan records);

  // What readers know may be wrong from `time` on. `urgent` does not wait for the usual pause.
  void MarkStale(PerfTime time, bool urgent);

  // Call it at each sweep, with the watermark of the last batch. Appends a reading that is ready,
  // and begins one that is due. Returns the time that the watermark must not pass yet.
  PerfTime Poll(PerfTime watermark, Bytes& out);

  // Waits for a reading that is under way.
  void Finish(Bytes& out);

 private:
  using Clock = std::chrono::steady_clock;

  using Pids = std::set<std::int32_t>;

  // Of the target's processes; with `only`, just those among them.
  [[nodiscard]] Bytes Read(PerfTime time, const std::optional<Pids>& only) const;

  const Host& host_;
  const Plan& plan_;
  const Target& target_;
  std::optional<PerfTime> stale_since_;
  Pids known_;  // In a cgroup: those that records or a reading have told of.
  Pids newcomers_;
  Clock::time_point next_reading_;
  Clock::time_point began_;
  PerfTime reading_time_;
  std::future<Bytes> reading_;
};

}  // namespace auxreel

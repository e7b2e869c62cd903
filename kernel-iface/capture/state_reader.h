#pragma once

#include <chrono>
#include <future>
#include <optional>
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
  std::vector<std::string> ReadAtStart(Bytes& out) const;

  // What readers know may be wrong from `time` on. `urgent` does not wait for the usual pause.
  void MarkStale(PerfTime time, bool urgent);

  // Call it at each sweep, with the watermark of the last batch. Appends a reading that is ready,
  // and begins one that is due. Returns the time that the watermark must not pass yet.
  PerfTime Poll(PerfTime watermark, Bytes& out);

  // Waits for a reading that is under way.
  void Finish(Bytes& out);

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] Bytes Read(PerfTime time) const;

  const Host& host_;
  const Plan& plan_;
  const Target& target_;
  std::optional<PerfTime> stale_since_;
  Clock::time_point next_reading_;
  Clock::time_point began_;
  PerfTime reading_time_;
  std::future<Bytes> reading_;
};

}  // namespace auxreel

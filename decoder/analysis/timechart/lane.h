// The strips of a timechart, which can be coarsened so that they stay small. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "proto/record/time.h"

namespace auxreel::timechart {

// What a segment of a row shows.
enum class Paint : std::uint8_t {
  kRunning,
  kWaiting,  // For a CPU.
  kBlocked,  // Uninterruptibly, as a rule for a disk.
  kSleeping,
  kIdle,  // C-states, by depth.
  kDeeperIdle,
  kDeepestIdle,
  kFrequency,
  kRead,  // The classes of system calls.
  kWrite,
  kSync,
  kReceive,
  kSend,
  kPoll,
  kError,
  kWakeup,
  kGap,
};
inline constexpr std::size_t kPaintCount = static_cast<std::size_t>(Paint::kGap) + 1;

// One thing that happened or, once the lane has been coarsened, several that lie close together.
struct Segment {
  [[nodiscard]] std::uint64_t duration() const { return to.ns - from.ns; }

  PerfTime from;
  PerfTime to;
  Paint paint = Paint::kRunning;  // Of the first of several, and so is `subject`.

  // A CPU's task or C-state; a task's CPU or waker; a call's descriptor; a gap's cause.
  std::int32_t subject = -1;
  std::int32_t error = 0;   // The errno of a call.
  std::uint32_t stack = 0;  // In Chart::stacks.
  double amount = 0;        // Bytes; for a frequency, kHz times nanoseconds.
  std::uint64_t count = 1;
  bool mixed = false;        // Of several subjects or paints.
  bool highlighted = false;  // At least one of them.
  std::array<float, kPaintCount> time_by_paint{};
};

// The segments of one strip of the chart, in time order.
class Lane {
 public:
  void Add(Segment segment);

  // Adds `segment` to the last one if they are alike and at most `distance` apart.
  void AddOrJoin(const Segment& segment, std::uint64_t distance);

  // Joins neighbours that together span at most `resolution` nanoseconds.
  void Coarsen(std::uint64_t resolution);

  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
  [[nodiscard]] std::size_t size() const { return segments_.size(); }
  [[nodiscard]] bool empty() const { return segments_.empty(); }

 private:
  std::vector<Segment> segments_;
};

}  // namespace auxreel::timechart

// What each task and CPU did over time: the result of timechart::Builder. Its lanes can be
// coarsened, so that it stays small. Not thread-safe.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/coverage.h"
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

struct Options {
  bool power_only = false;
  bool tasks_only = false;
  std::vector<std::string> processes;  // Names, pids or tids.
  std::size_t min_tasks = 15;
  unsigned width = 1000;
  bool topology = false;
  std::string highlight_name;
  std::optional<std::chrono::nanoseconds> highlight_longer;
  bool io_skip_eagain = false;
  std::chrono::nanoseconds io_min_time = std::chrono::milliseconds(1);
  std::chrono::nanoseconds io_merge_distance = std::chrono::microseconds(1);

  // Since the recording's first event.
  std::optional<std::chrono::nanoseconds> from;
  std::optional<std::chrono::nanoseconds> to;
};

struct IoTotals {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  std::uint64_t errors = 0;
  std::uint64_t eagain = 0;  // Among the errors.
  std::uint64_t ns = 0;
};

// Totals are of complete intervals: both ends were recorded, and nothing was lost between them.
struct Task {
  [[nodiscard]] std::uint64_t Time(Paint state) const {
    return ns_by_state[static_cast<std::size_t>(state)];
  }
  [[nodiscard]] std::uint64_t IoBytes() const {
    std::uint64_t bytes = 0;
    for (const auto& [call, totals] : io_totals) bytes += totals.bytes;
    return bytes;
  }

  std::int32_t pid = -1;
  std::string comm;
  bool selected = false;  // By -p, under any name that it had.
  std::array<std::uint64_t, 4> ns_by_state{};
  std::uint64_t unfinished_ns = 0;  // In the state that the recording's end finds it in.
  Paint last_state = Paint::kRunning;
  std::uint64_t switches = 0;  // To it.
  std::map<Paint, IoTotals> io_totals;

  Lane states;
  Lane io;
  Lane wakeups;
};

struct Cpu {
  std::uint64_t running_ns = 0;
  std::uint64_t idle_ns = 0;
  std::uint64_t unfinished_ns = 0;  // As for a task.
  Paint last_state = Paint::kRunning;
  std::uint64_t switches = 0;
  std::map<std::uint32_t, std::uint64_t> ns_by_c_state;
  std::map<std::uint32_t, std::uint64_t> ns_by_khz;

  Lane tasks;
  Lane c_states;
  Lane frequency;
};

struct Chart {
  std::map<std::int32_t, Task> tasks;  // By tid. Task 0 is the idle tasks of all CPUs.
  std::map<std::int32_t, Cpu> cpus;
  Lane gaps;
  std::vector<std::string> stacks{""};  // A frame to a line.
  PerfTime from;
  PerfTime to;

  Coverage coverage;
  bool has_io_events = false;
  std::string host;
  std::vector<std::int32_t> cpus_by_topology;
};

}  // namespace auxreel::timechart

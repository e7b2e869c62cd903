#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "decoder/tasks/task_table.h"
#include "proto/event/source.h"

namespace auxreel {

// The latest records of a recording in time order, and the state of its tasks before them.
//
// Each record is also passed on once, for subscribers: all that a snapshot holds when it is taken,
// and of the rest only the side-band, when it grows too old.
class Window {
 public:
  using Observer = std::function<void(const Sideband&)>;

  // `observer` hears of each side-band record when `tasks` has taken it in.
  Window(TaskTable& tasks, std::size_t max_bytes, Observer observer);

  void Add(Batch batch, Bytes& passed_on);

  // Lets go of what is older than `time`, and of more if it is over its size.
  void DropBefore(PerfTime time, Bytes& passed_on);

  // Records that stand alone: the state at start(), and all from there to `end`.
  Bytes Snapshot(PerfTime end, Bytes& passed_on);

  // Hands over the losses that are older than `end`.
  std::vector<Gap> TakeGaps(PerfTime end);

  // It has every record from start() until complete_until().
  [[nodiscard]] PerfTime start() const { return start_; }
  [[nodiscard]] PerfTime complete_until() const { return complete_until_; }

  // No record that is older has yet to be passed on.
  [[nodiscard]] PerfTime passed_until() const { return std::max(start_, snapshot_until_); }

  [[nodiscard]] const std::shared_ptr<const Session>& session() const { return session_; }

 private:
  struct Entry {
    PerfTime time;
    std::int32_t cpu = -1;
    bool passed_on = false;
    Record record;
    std::shared_ptr<const Bytes> storage;
  };

  [[nodiscard]] const Attr* AttrOf(Record record) const;
  void Apply(Record record);
  void DropOldest(Bytes& passed_on);

  TaskTable& tasks_;
  const std::size_t max_bytes_;
  const Observer observer_;
  std::shared_ptr<const Session> session_;

  std::vector<Entry> unsorted_;  // An older record may still come.
  std::deque<Entry> entries_;
  std::size_t bytes_ = 0;
  std::deque<Gap> gaps_;

  // Who last came onto each CPU before start(), and who last left it: whose trace begins there.
  std::map<std::pair<std::int32_t, bool>, Bytes> last_switches_;

  PerfTime start_;
  PerfTime complete_until_;
  PerfTime snapshot_until_;
};

}  // namespace auxreel

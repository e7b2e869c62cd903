// The latest records of a recording in time order, and the state of its tasks before them. With a
// trace, it also keeps what it takes to decode from an older PSB: who ran, and what they had
// mapped.
//
// Each record is also passed on once, for subscribers: all that a snapshot holds when it is taken,
// and of the rest only the side-band, when it grows too old. Owned by the recorder's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "decoder/trace/task_table.h"
#include "proto/event/source.h"

namespace auxreel {

// What a snapshot covers.
struct SnapshotExtent {
  PerfTime start;
  PerfTime end;

  // Trace can be cut only at a PSB, which on a quiet CPU lies long before `start`. By CPU, or -1
  // for the earliest of threads' own buffers.
  std::map<std::int32_t, PerfTime> trace_starts;

  [[nodiscard]] PerfTime Earliest() const;
};

class RecordHistory {
 public:
  using Observer = std::function<void(const Sideband&)>;

  // `observer`, if any, hears of each side-band record when `tasks` has taken it in.
  RecordHistory(TaskTable& tasks, std::size_t max_bytes, Observer observer = {});

  void Add(Batch batch, Bytes& passed_on);

  // Lets go of what is older than `time`, and of more if it is over its size.
  void DropBefore(PerfTime time, Bytes& passed_on);

  // Records that stand alone: the state of the tasks, the side-band of the older trace, and all
  // records from the start to the end.
  Bytes Snapshot(const SnapshotExtent& extent, Bytes& passed_on);

  // The losses from `start` to `end`. Those that have not been are added to `passed_on` too.
  std::vector<Gap> Gaps(PerfTime start, PerfTime end, std::vector<Gap>& passed_on);

  // Whether no recorded thread has been on `cpu` from `time` on.
  [[nodiscard]] bool IsIdleSince(std::int32_t cpu, PerfTime time) const;

  // It has every record from start() until complete_until().
  [[nodiscard]] PerfTime start() const { return start_; }
  [[nodiscard]] PerfTime complete_until() const { return complete_until_; }

  // Records up to this time have been dropped for lack of room.
  [[nodiscard]] PerfTime overflowed_until() const { return overflowed_until_; }

  // No record that is older has yet to be passed on.
  [[nodiscard]] PerfTime passed_until() const { return std::max(start_, snapshot_until_); }

  // Samples up to this time lay between two snapshots, and will not be passed on with a later one.
  [[nodiscard]] PerfTime skipped_until() const { return skipped_until_; }

  [[nodiscard]] const std::shared_ptr<const Session>& session() const { return session_; }

 private:
  struct Entry {
    PerfTime time;
    std::int32_t cpu = -1;
    bool passed_on = false;
    Record record;
    std::shared_ptr<const Bytes> storage;
  };

  struct KeptGap {
    Gap gap;
    bool passed_on = false;
  };

  [[nodiscard]] Bytes WithoutUnusedStack(ByteSpan records) const;
  [[nodiscard]] std::vector<const Entry*> LeadIn(const SnapshotExtent& extent, PerfTime from) const;
  void Apply(Record record);
  void DropOldest(Bytes& passed_on);

  TaskTable& tasks_;
  const std::size_t max_bytes_;
  const Observer observer_;
  std::shared_ptr<const Session> session_;

  std::vector<Entry> unsorted_;  // An older record may still come.
  std::deque<Entry> entries_;
  std::size_t bytes_ = 0;
  std::deque<KeptGap> gaps_;
  std::map<std::int32_t, PerfTime> idle_since_;  // By CPU.

  // From before start(): the last switches of each CPU, and all changes since `state_since_`.
  std::map<std::int32_t, std::deque<Entry>> old_switches_;
  std::deque<Entry> old_changes_;
  PerfTime state_since_;

  PerfTime start_;
  PerfTime complete_until_;
  PerfTime overflowed_until_;
  PerfTime snapshot_until_;
  PerfTime skipped_until_;
};

}  // namespace auxreel

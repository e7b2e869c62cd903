#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "proto/record/attr.h"

namespace auxreel {

// Subjects, by Subject::tid. Each stands for itself and all that have inherited its events.
using Subjects = std::set<std::int32_t>;

// The PT events that write to one AUX area, one for each subject.
//
// The kernel can switch one off with no record. A thread that comes in while the area is full gets
// `pending_disable` from perf_aux_output_begin(), and its event obeys that at the end of its next
// time slice, however much later. So once there has been a loss, every subject that runs is enabled
// again, and checked: its side-band event is never off, so the two differ in their running times by
// just the time that went untraced.
//
// Used under EventSet's control lock. The descriptors are the buffer's.
class TraceWriters {
 public:
  void Add(std::int32_t subject, int fd, const Attr& attr);

  // The side-band event of a subject that has been added.
  void AddReference(std::int32_t subject, int fd, const Attr& attr);

  [[nodiscard]] Subjects All() const;

  // Stopping publishes the trace.
  void Stop(const Subjects& subjects);
  void Start(const Subjects& subjects);

  // Enables those that are off. Returns whether any has run untraced since it was last re-enabled
  // or started.
  bool Reenable(const Subjects& subjects);

  // Notes subjects that ran while the area was full, and so may be switched off later.
  void MarkAtRisk(const Subjects& subjects);

  // Enables those that are at risk and off, and checks nothing.
  void EnableAtRisk() const;
  void ClearAtRisk() { at_risk_.clear(); }

  // For when the events are stopped and started by other means.
  void ForgetTimes();

 private:
  struct Counter {
    int fd = -1;
    const Attr* attr = nullptr;
  };
  struct Writer {
    Counter trace;
    Counter reference;
    std::optional<std::int64_t> untraced_at_most;  // Nanoseconds, so far.
  };

  static bool HasRunUntraced(Writer& writer);

  std::map<std::int32_t, Writer> writers_;
  Subjects at_risk_;
};

}  // namespace auxreel

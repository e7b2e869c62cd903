// Selects events by name, thread, dso and symbol. A filter runs on the pipeline's thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proto/event/events.h"

namespace auxreel {

class Symbolizer;
class TaskTable;
struct Function;

// FILTER. An event must match every list that is not empty, and any one entry of it. Names may hold
// the shell's wildcards.
struct EventFilter {
  std::vector<std::string> events;  // With or without modifiers: "cycles" matches "cycles:u".
  std::vector<std::int32_t> pids;
  std::vector<std::int32_t> tids;
  std::vector<std::string> comms;
  std::vector<std::string> dsos;     // A path, or its last part. Either end of a branch counts.
  std::vector<std::string> symbols;  // With or without the argument list. The same.

  [[nodiscard]] bool empty() const { return *this == EventFilter{}; }

  [[nodiscard]] bool TakesEvent(std::string_view name) const;
  [[nodiscard]] bool TakesComm(std::string_view comm) const;

  // By `dsos` and `symbols`.
  [[nodiscard]] bool TakesFunction(const Function& function) const;

  bool operator==(const EventFilter&) const = default;
};

// Passes on the samples and branches that match, the gaps that may concern them, and all side-band
// records. All the arguments but `filter` must outlive the result.
std::unique_ptr<EventSink> MakeFilter(EventFilter filter, const TaskTable& tasks,
                                      Symbolizer& symbols, EventSink& next);

// By `pids`, `tids` and `comms`, with the name that the thread had at `time`: for a sink that must
// see the other threads' events too.
bool TakesThread(const EventFilter& filter, const TaskTable& tasks, std::int32_t pid,
                 std::int32_t tid, PerfTime time);

}  // namespace auxreel

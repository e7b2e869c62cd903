#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "kernel-iface/capture/plan.h"
#include "proto/event/session.h"

namespace auxreel {

// Takes out the records that the kernel cannot be told not to write. They are no part of the
// recording, so they do not count as lost. Owned by the drain thread.
class RecordFilter {
 public:
  struct Rules {
    // A thread that starts while we attach may both inherit an event and be given its own.
    bool duplicates = false;

    // A counter's interrupt can skid into the kernel, whatever the attr excludes.
    bool kernel_samples = false;

    // The process whose samples of `others_only` events are left out, with its helpers'; 0 for
    // none.
    std::int32_t recorder = 0;
  };

  RecordFilter(const Plan& plan, const EventTable& instances, Rules rules);

  void Apply(Bytes& records);

 private:
  // Of the instances of one event on one CPU, the first to report a thread goes on doing so.
  struct Reporter {
    std::size_t event;
    std::int32_t cpu;
    std::uint64_t id;
  };

  bool Keeps(Record record);
  bool IsDuplicate(Record record, std::size_t event, const SampleId& id);

  const Plan& plan_;
  const EventTable& instances_;
  Rules rules_;
  std::unordered_map<std::int32_t, std::vector<Reporter>> reporters_;  // By thread.
  std::vector<std::int32_t> exited_;
};

}  // namespace auxreel

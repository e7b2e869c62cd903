#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "proto/event/events.h"

namespace auxreel {

// Turns sample records into the samples that they stand for: one for each member of a group that
// moved, and with the user half of a call chain that the kernel deferred. Owned by the pipeline's
// thread.
class SampleDelivery {
 public:
  // Called with the event's index among the recorded ones.
  using Deliver = std::function<void(SampleEvent&)>;

  explicit SampleDelivery(Deliver deliver) : deliver_(std::move(deliver)) {}

  // False if the record does not parse.
  bool OnSample(const EventTable& events, std::size_t event, Record record);
  bool OnDeferredCallchain(const EventTable& events, std::size_t event, Record record);

  // A new thread may get its id, and counts from zero.
  void OnExit(std::int32_t tid);

  // Gives up on the call chains that have not come.
  void Finish(const EventTable& events);

 private:
  struct Waiting {
    std::size_t event;
    std::int32_t tid;
    std::uint64_t cookie;
    Bytes record;
  };

  void FanOut(const EventTable& events, SampleEvent& event);
  void Complete(const EventTable& events, const Waiting& waiting,
                std::span<const std::uint64_t> frames);

  Deliver deliver_;
  std::map<std::pair<std::int32_t, std::uint64_t>, std::uint64_t> counts_;  // By thread and id.
  std::deque<Waiting> waiting_;
};

}  // namespace auxreel

#include "proto/event/session.h"

#include <utility>

#include "proto/record/sample.h"

namespace auxreel {

std::size_t EventTable::Add(EventInfo event) {
  const std::size_t index = events_.size();
  const std::vector<EventInstance> instances = std::exchange(event.instances, {});
  events_.push_back(std::move(event));
  for (const EventInstance& instance : instances) AddInstance(index, instance);
  return index;
}

void EventTable::AddInstance(std::size_t event, const EventInstance& instance) {
  std::vector<EventInstance>& instances = events_[event].instances;
  const auto known = places_.find(instance.id);
  if (known != places_.end() && known->second.event == event) {
    instances[known->second.instance] = instance;
    return;
  }
  places_[instance.id] = {event, instances.size()};
  instances.push_back(instance);
}

void EventTable::Rename(std::size_t event, std::string name) {
  events_[event].name = std::move(name);
}

std::optional<std::size_t> EventTable::FindId(std::uint64_t id) const {
  if (id == 0 && !events_.empty()) return 0;
  const auto place = places_.find(id);
  if (place == places_.end()) return std::nullopt;
  return place->second.event;
}

const EventInstance* EventTable::FindInstance(std::uint64_t id) const {
  const auto place = places_.find(id);
  if (place == places_.end()) return nullptr;
  return &events_[place->second.event].instances[place->second.instance];
}

std::optional<std::size_t> EventTable::FindOwner(Record record) const {
  if (events_.empty()) return std::nullopt;
  if (events_.size() == 1) return 0;
  // All events agree on where the id sits.
  const auto id = ReadEventId(events_.front().attr, record);
  return id ? FindId(*id) : std::nullopt;
}

std::optional<SampleId> EventTable::SampleIdOf(Record record) const {
  const auto owner = FindOwner(record);
  return owner ? ReadSampleId(events_[*owner].attr, record) : std::nullopt;
}

std::optional<Sideband> EventTable::SidebandOf(Record record) const {
  const auto owner = FindOwner(record);
  if (!owner) return std::nullopt;
  const Result<Sideband> sideband = ParseSideband(events_[*owner].attr, record);
  return sideband ? std::optional(*sideband) : std::nullopt;
}

}  // namespace auxreel

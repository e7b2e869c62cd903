#include "decoder/profile/profile_builder.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/hash.h"
#include "decoder/analysis/call_tree.h"

namespace auxreel {
namespace {

std::uint64_t HashOfPair(std::uint64_t first, std::uint64_t second) {
  return Scatter((first ^ first >> 32) + Scatter(second));
}

template <typename Entry>
StackProfile::Index Appended(std::vector<Entry>& table, Entry entry) {
  table.push_back(std::move(entry));
  return static_cast<StackProfile::Index>(table.size() - 1);
}

}  // namespace

template <typename Equal>
ProfileBuilder::Index& ProfileBuilder::Slots::Find(std::uint64_t hash, Equal equal) {
  if (2 * used_ >= slots_.size()) Grow();
  const auto mixed = static_cast<std::uint32_t>(Scatter(hash ^ hash >> 29) >> 32);
  for (std::size_t at = mixed;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.index == 0) {
      slot.hash = mixed;
      ++used_;
      return slot.index;
    }
    if (slot.hash == mixed && equal(slot.index)) return slot.index;
  }
}

void ProfileBuilder::Slots::Grow() {
  const std::size_t size = std::max<std::size_t>(2 * slots_.size(), 64);
  used_ = 0;
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
    if (slot.index == 0) continue;
    std::size_t at = slot.hash & (size - 1);
    while (slots_[at].index != 0) at = (at + 1) & (size - 1);
    slots_[at] = slot;
    ++used_;
  }
}

ProfileBuilder::Index ProfileBuilder::AddString(std::string_view text) {
  if (text.empty()) return 0;
  Index& index = strings_.Find(std::hash<std::string_view>()(text),
                               [&](Index known) { return profile_.strings[known] == text; });
  if (index == 0) index = Appended(profile_.strings, std::string(text));
  return index;
}

ProfileBuilder::Index ProfileBuilder::AddFunction(const StackProfile::Function& function) {
  Index& index = functions_.Find(HashOfPair(function.name, function.file), [&](Index known) {
    return profile_.functions[known] == function;
  });
  if (index == 0) index = Appended(profile_.functions, function);
  return index;
}

ProfileBuilder::Index ProfileBuilder::AddMapping(const StackProfile::Mapping& mapping) {
  if (mapping.file == 0) return 0;
  const std::uint64_t size = mapping.limit - mapping.start;
  const std::uint64_t hash =
      HashOfPair(HashOfPair(mapping.file, mapping.build_id), HashOfPair(mapping.offset, size));
  Index& index = mappings_.Find(hash, [&](Index known) {
    const StackProfile::Mapping& other = profile_.mappings[known];
    return other.file == mapping.file && other.build_id == mapping.build_id &&
           other.offset == mapping.offset && other.limit - other.start == size;
  });
  if (index == 0) index = Appended(profile_.mappings, mapping);
  return index;
}

ProfileBuilder::Index ProfileBuilder::AddLocation(const StackProfile::Mapping& mapping,
                                                  std::uint64_t address,
                                                  std::span<const StackProfile::Line> lines) {
  const Index mapped = AddMapping(mapping);
  if (mapped != 0 && address != 0) address += profile_.mappings[mapped].start - mapping.start;
  const std::uint64_t hash = HashOfPair(HashOfPair(address, mapped), lines.back().function);
  Index& index = locations_.Find(hash, [&](Index known) {
    const StackProfile::Location& other = profile_.locations[known];
    return other.address == address && other.mapping == mapped &&
           std::ranges::equal(profile_.LinesOf(other), lines);
  });
  if (index != 0) return index;
  index = Appended(profile_.locations, {address, mapped, static_cast<Index>(profile_.lines.size()),
                                        static_cast<Index>(lines.size())});
  profile_.lines.insert(profile_.lines.end(), lines.begin(), lines.end());
  return index;
}

ProfileBuilder::Index ProfileBuilder::AddFrame(std::string_view name, std::string_view linkage_name,
                                               std::string_view dso) {
  const StackProfile::Line line{AddFunction({AddString(name), AddString(linkage_name)})};
  return AddLocation({.file = AddString(dso)}, 0, {&line, 1});
}

ProfileBuilder::Index ProfileBuilder::AddChild(Index parent, Index frame) {
  std::vector<StackProfile::Node>& nodes = profile_.nodes;
  Index& index = nodes_.Find(std::uint64_t{parent} << 32 | frame, [&](Index known) {
    return nodes[known].parent == parent && nodes[known].frame == frame;
  });
  if (index != 0) return index;
  if (nodes.size() < CallTree::kMaxNodes || profile_.IsThread(parent)) {
    return index = Appended(nodes, {parent, frame});
  }
  hit_limit_ = true;
  nodes_.LeaveEmpty();
  while (!profile_.IsThread(parent)) parent = nodes[parent].parent;
  return AddChild(parent, frame);
}

StackProfile::Event& ProfileBuilder::AddEvent(std::string_view name, bool traced, CostUnit unit) {
  std::vector<StackProfile::Event>& events = profile_.events;
  const auto known = std::ranges::find_if(events, [&](const StackProfile::Event& event) {
    return event.name == name && event.traced == traced && event.unit == unit;
  });
  if (known != events.end()) return *known;
  return *events.insert(traced ? events.begin() : events.end(), {std::string(name), traced, unit});
}

}  // namespace auxreel

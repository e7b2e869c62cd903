#include "decoder/analysis/views/stretch_counter.h"

namespace auxreel {
namespace {

constexpr std::size_t kSlotsForEachStretch = 3;
constexpr std::size_t kMostInlinedSites = 1 << 20;

}  // namespace

[[gnu::noinline]] void StretchCounter::FollowMaps() {
  map_changes_ = code_.map_changes();
  const std::uint64_t version = code_.VersionOf(process_.pid);
  if (std::exchange(process_.version, version) != version) ClearSlots();
}

// What it finds changes places with the slot where the search began, so a hot one is seldom sought.
[[gnu::noinline]] const StretchCounter::Slot& StretchCounter::Find(std::uint64_t hash,
                                                                   Context context,
                                                                   const InlinedCall& before,
                                                                   std::uint64_t start,
                                                                   const Branch& branch) {
  if (kSlotsForEachStretch * slots_used_ >= slots_.size()) Grow();
  const std::uint64_t end = EndKey(context, branch);
  const std::size_t home = hash >> shift_;
  std::size_t at = home;
  while (slots_[at].used() && !slots_[at].Is(before, start, end)) {
    at = (at + 1) & (slots_.size() - 1);
  }
  if (!slots_[at].used()) {
    const auto& stretch = code_.StretchOf(process_, before, start, branch);
    slots_[at] = {.start = start,
                  .end = end,
                  .before = before.id,
                  .tally = AddTally(hash, context, stretch),
                  .after = stretch->pieces.back().call};
    ++slots_used_;
  }
  std::swap(slots_[at], slots_[home]);
  return slots_[home];
}

StretchCounter::TallyId StretchCounter::AddTally(std::uint64_t hash, Context context,
                                                 std::shared_ptr<const Stretch> stretch) {
  const auto id = static_cast<TallyId>(tallies_.size());
  const auto first_entry = static_cast<std::uint32_t>(entries_.size());
  tallies_.push_back({.first_entry = first_entry});
  origins_.push_back({std::move(stretch), static_cast<std::uint32_t>(hash >> 32), context});
  for (const Stretch::Entry& entry : StretchOf(id).entries) AddEntry(id, entry);
  const auto has_two_ways = [&](const Entry& entry) { return sites_[entry.site].only_places == 0; };
  if (std::ranges::any_of(std::span(entries_).subspan(first_entry), has_two_ways)) Watch(id);
  return id;
}

void StretchCounter::AddEntry(TallyId id, const Stretch::Entry& entry) {
  const Context context = ContextOf(id);
  const auto [number, added] = site_numbers_.try_emplace(
      std::uint64_t{context} << 32 | entry.call->id, static_cast<std::uint32_t>(sites_.size()));
  if (added)
    sites_.push_back({.only_places = entry.places, .call = entry.call, .context = context});
  Site& site = sites_[number->second];
  entries_.push_back({entry.places, number->second, id, site.last_entry});
  if (site.only_places == entry.places) {
    site.last_entry = static_cast<std::uint32_t>(entries_.size() - 1);
    return;
  }
  site.only_places = 0;
  for (; site.last_entry != kNone; site.last_entry = entries_[site.last_entry].previous) {
    Watch(entries_[site.last_entry].tally);
  }
}

void StretchCounter::Watch(TallyId id) {
  CountRuns(id);
  tallies_[id].watched_entries = static_cast<std::uint32_t>(StretchOf(id).entries.size());
}

// Leaves the sites as they would be had the tally been watched.
void StretchCounter::CountRuns(TallyId id) {
  Tally& tally = tallies_[id];
  if (tally.watched_entries > 0) return;
  const std::size_t count = StretchOf(id).entries.size();
  for (const Entry& entry : std::span(entries_).subspan(tally.first_entry, count)) {
    Site& site = sites_[entry.site];
    site.calls += tally.runs;
    if (tally.frame > site.marks.frame) site.marks = {tally.frame, entry.places};
  }
  tally.runs = 0;
}

void StretchCounter::Grow() {
  const HugeVector<Slot> old = std::exchange(slots_, HugeVector<Slot>(2 * slots_.size()));
  --shift_;
  for (const Slot& slot : old) {
    if (!slot.used()) continue;
    std::size_t at = origins_[slot.tally].hash >> (shift_ - 32);
    while (slots_[at].used()) at = (at + 1) & (slots_.size() - 1);
    slots_[at] = slot;
  }
}

void StretchCounter::TakeCalls(
    const std::function<void(Context, const InlinedCall&, std::uint64_t)>& add) {
  for (TallyId id = 0; id < tallies_.size(); ++id) CountRuns(id);
  for (Site& site : sites_) {
    if (site.calls > 0) add(site.context, *site.call, std::exchange(site.calls, 0));
  }
}

// A table that was well used will be so again.
void StretchCounter::ClearSlots() {
  if (4 * kSlotsForEachStretch * slots_used_ < slots_.size()) shift_ = kFirstShift;
  slots_.assign(std::size_t{1} << (64 - shift_), {});
  slots_used_ = 0;
}

[[gnu::noinline]] void StretchCounter::Clear() {
  if (sites_.size() > kMostInlinedSites) return ClearContexts();
  ClearSlots();
  tallies_.clear();
  origins_.clear();
  entries_.clear();
  for (Site& site : sites_) site.last_entry = kNone;
}

void StretchCounter::ClearContexts() {
  sites_.clear();
  site_numbers_.clear();
  Clear();
}

}  // namespace auxreel

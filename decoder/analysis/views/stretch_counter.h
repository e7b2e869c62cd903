// Sums the time of each stretch, and counts the inlined calls that begin in it. Inlined calls come
// and go more often than branches do, so it does not follow them: a branch only adds to a tally,
// which is shared among the stretch's pieces at the end.
//
// Tallies are kept apart by a context, which is a number of 24 bits that the user gives to each
// real call. Two calls that are open at once must have different ones.
//
// Owned by an Analysis, on its thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/huge_pages.h"
#include "decoder/analysis/inlined_code.h"
#include "decoder/analysis/pace.h"

namespace auxreel {

class StretchCounter {
 public:
  using Context = std::uint32_t;
  using TallyId = std::uint32_t;  // They count from 0, and again after Clear().

  // A real call.
  struct Frame {
    const InlinedCall* at;
    std::uint64_t number;
    Context context;
  };

  StretchCounter(InlinedCode& code, std::int32_t pid) : code_(code), process_{pid} {}

  // A call from its start, and one that may be inside inlined calls already.
  Frame Enter(Context context) { return {&code_.own(), ++frames_, context}; }
  Frame Join(Context context) { return {&code_.unknown(), ++frames_, context}; }

  // The inlined call that the last branch has returned into.
  const InlinedCall& Caller() { return code_.CallerAfter(process_.pid, last_); }

  // Every branch must come to one of these: to Skip() if no call is open.
  void Pass(Frame& frame, std::span<const Branch> branches);
  void Skip(std::span<const Branch> branches) {
    if (!branches.empty()) last_ = branches.back();
  }

  // Whether branches have been passed that wait for their time.
  [[nodiscard]] bool waits() const { return waiting_ > 0; }

  // Spreads `time` over those by their instructions, and tells `each(tally, time)`. They all ran in
  // `frame`. The calls that begin in them count only if `counts`.
  template <typename Each>
  void Spend(const Frame& frame, std::uint64_t time, bool counts, Each each);

  [[nodiscard]] std::size_t size() const { return tallies_.size(); }
  [[nodiscard]] const Stretch& StretchOf(TallyId id) const { return *origins_[id].stretch; }
  [[nodiscard]] Context ContextOf(TallyId id) const { return origins_[id].context; }

  // These hand over what has been counted since they last did.
  std::uint64_t TakeTime(TallyId id) { return std::exchange(tallies_[id].time, 0); }
  void TakeCalls(const std::function<void(Context, const InlinedCall&, std::uint64_t)>& add);

  // When it is full, take the time and the calls, and clear it. No branch may wait.
  [[nodiscard]] bool full() const { return tallies_.size() >= kMostTallies; }
  void Clear();

  // The same, before contexts get another meaning.
  void ClearContexts();

 private:
  static constexpr std::size_t kMostTallies = 1 << 18;  // With all else, about 60 MiB.
  static constexpr std::uint32_t kNone = UINT32_MAX;
  static constexpr unsigned kFirstShift = 60;

  // From a stretch to its tally. Half a cache line.
  struct alignas(32) Slot {
    std::uint64_t start = 0;
    std::uint64_t end = UINT64_MAX;  // By EndKey().
    std::uint32_t before = 0;
    TallyId tally = 0;
    const InlinedCall* after = nullptr;

    [[nodiscard]] bool used() const { return after != nullptr; }
    [[nodiscard]] bool Is(const InlinedCall& at, std::uint64_t from, std::uint64_t to) const {
      return end == to && start == from && before == at.id;
    }
  };

  // Most inlined calls are only ever entered at one place, and then each entry begins one. So a
  // tally just counts its runs, until one of its calls turns out to have a second place. From then
  // on it is watched: each run updates the marks of its calls.
  struct alignas(32) Tally {
    std::uint64_t time = 0;
    std::uint64_t runs = 0;   // Of no meaning once it is watched.
    std::uint64_t frame = 0;  // Of the last run.
    std::uint32_t first_entry = 0;
    std::uint32_t watched_entries = 0;  // None or all.
  };

  // What is seldom needed of a tally.
  struct Origin {
    std::shared_ptr<const Stretch> stretch;
    std::uint32_t hash;  // Its high half.
    Context context;
  };

  // An inlined call in one context.
  struct Site {
    EntryMarks marks;
    std::uint64_t calls = 0;
    std::uint64_t only_places = 0;  // Zero once it has been entered in two ways.
    const InlinedCall* call = nullptr;
    Context context = 0;
    std::uint32_t last_entry = kNone;  // While it has only one way.
  };

  struct Entry {
    std::uint64_t places;
    std::uint32_t site;
    TallyId tally;
    std::uint32_t previous;  // Of the same site.
  };

  // A branch that waits for its time: its tally, and above that its instructions.
  using Visit = std::uint64_t;

  // Given a stretch's start, half of its end's address is enough.
  static std::uint64_t EndKey(Context context, const Branch& branch) {
    return std::uint64_t{context} << 40 |
           std::uint64_t{static_cast<std::uint16_t>(branch.flags & branch_flag::kAsync)} << 27 |
           static_cast<std::uint32_t>(branch.from);
  }

  void FollowMaps();
  const Slot& Find(std::uint64_t hash, Context context, const InlinedCall& before,
                   std::uint64_t start, const Branch& branch);
  TallyId AddTally(std::uint64_t hash, Context context, std::shared_ptr<const Stretch> stretch);
  void AddEntry(TallyId id, const Stretch::Entry& entry);
  void Watch(TallyId id);
  void CountRuns(TallyId id);
  void Grow();
  void ClearSlots();

  InlinedCode& code_;
  InlinedCode::Process process_;
  std::uint64_t map_changes_ = 0;
  std::uint64_t frames_ = 0;
  Branch last_;

  std::vector<Visit> visits_;  // The first `waiting_` are in use.
  std::size_t waiting_ = 0;
  std::uint64_t waiting_instructions_ = 0;

  // Open addressing, and sparse, since a second look is a mispredicted branch.
  HugeVector<Slot> slots_ = HugeVector<Slot>(std::size_t{1} << (64 - kFirstShift));
  unsigned shift_ = kFirstShift;
  std::size_t slots_used_ = 0;

  HugeVector<Tally> tallies_;
  std::vector<Origin> origins_;  // By tally.
  std::vector<Entry> entries_;
  std::vector<Site> sites_;
  std::unordered_map<std::uint64_t, std::uint32_t> site_numbers_;  // By context and call.
};

// A slot is found by the branch before its stretch, which tells the inlined call that it comes from
// without waiting for the last slot to load. So the look-ups of many branches overlap.
inline void StretchCounter::Pass(Frame& frame, std::span<const Branch> branches) {
  if (branches.empty()) return;
  if (map_changes_ != code_.map_changes()) [[unlikely]]
    FollowMaps();
  if (waiting_ + branches.size() > visits_.size()) [[unlikely]]
    visits_.resize(waiting_ + branches.size());
  Visit* visit = &visits_[waiting_];
  waiting_ += branches.size();

  const Context context = frame.context;
  const InlinedCall* at = frame.at;
  std::uint64_t source = last_.from;
  std::uint64_t start = last_.to;
  std::uint64_t instructions = 0;
  for (const Branch& branch : branches) {
    const std::uint64_t end = EndKey(context, branch);
    const std::uint64_t hash = Scatter(((8 * source + start) << 16) + end);
    const Slot* slot = &slots_[hash >> shift_];
    if (!slot->Is(*at, start, end)) [[unlikely]]
      slot = &Find(hash, context, *at, start, branch);
    *visit++ = slot->tally | std::uint64_t{branch.instructions} << 32;
    instructions += branch.instructions;
    at = slot->after;
    source = branch.from;
    start = branch.to;
  }
  waiting_instructions_ += instructions;
  frame.at = at;
  last_ = branches.back();
}

template <typename Each>
void StretchCounter::Spend(const Frame& frame, std::uint64_t time, bool counts, Each each) {
  const std::span<const Visit> visits(visits_.data(), std::exchange(waiting_, 0));
  const Pace pace({}, {time}, std::exchange(waiting_instructions_, 0));
  Tally* const tallies = tallies_.data();
  const std::uint64_t number = frame.number;
  const std::uint64_t run = counts ? 1 : 0;
  std::uint64_t instructions = 0;
  std::uint64_t spent = 0;
  for (const Visit visit : visits) {
    instructions += visit >> 32;
    const std::uint64_t until = pace.After(instructions).ns;
    const std::uint64_t share = until - std::exchange(spent, until);
    const auto id = static_cast<TallyId>(visit);
    Tally& tally = tallies[id];
    tally.time += share;
    tally.runs += run;
    tally.frame = number;
    for (std::uint32_t i = 0; i < tally.watched_entries; ++i) {
      const Entry& entry = entries_[tally.first_entry + i];
      Site& site = sites_[entry.site];
      site.calls += site.marks.Enter(number, entry.places) ? run : 0;
    }
    each(id, share);
  }
  tallies[static_cast<TallyId>(visits.back())].time += time - spent;
}

// Shares `time` among the pieces by their instructions, and tells `each(call, time)`. What does not
// divide goes to the first instructions.
template <typename Each>
void ShareOut(const Stretch& stretch, std::uint64_t time, Each each) {
  const std::uint64_t share = time / stretch.instructions;
  std::uint64_t rest = time % stretch.instructions;
  for (const auto& [call, instructions] : stretch.pieces) {
    const std::uint64_t extra = std::min<std::uint64_t>(rest, instructions);
    each(*call, share * instructions + extra);
    rest -= extra;
  }
}

}  // namespace auxreel

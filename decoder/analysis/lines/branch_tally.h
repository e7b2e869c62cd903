// Counts branches together with the straight code that led to each. Owned by one thread.
#pragma once

#include <array>
#include <cstdint>

#include "base/hash.h"
#include "base/huge_pages.h"
#include "proto/event/events.h"

namespace auxreel {

// One past the start of the last instruction that ran before a branch took effect. An interrupt
// comes before the instruction at `from`, and so does a mark, which is no branch at all.
inline std::uint64_t RanUntil(std::uint64_t from, std::uint64_t to, std::uint16_t flags) {
  return (flags & branch_flag::kAsync) != 0 || (flags == 0 && from == to) ? from : from + 1;
}

class BranchTally {
 public:
  struct Key {
    std::uint64_t context = 0;  // The caller's, to keep apart what has the same addresses.
    std::uint64_t start = 0;    // Where the branch before went, or 0 if that is not known.
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    bool operator==(const Key&) const = default;
  };

  struct Entry {
    Key key;
    std::uint64_t count = 0;
    std::uint64_t instructions = 0;
    double time = 0;
    std::uint32_t link = 0;  // For the caller's use.
    std::uint16_t flags = 0;
    std::array<std::uint32_t, 4> next{};  // Entries that were found after it, by a hash of theirs.
  };

  // The index of the key's entry. A new one has the count 0.
  std::uint32_t Find(const Key& key) {
    if (entries_.empty()) return last_ = Search(key);
    // Code mostly goes one of the few ways that it went before, and those entries lie close by.
    const std::size_t way = Scatter(key.from + 3 * key.to) >> 62;
    if (const std::uint32_t guess = entries_[last_].next[way]; entries_[guess].key == key) {
      return last_ = guess;
    }
    const std::uint32_t found = Search(key);
    entries_[last_].next[way] = found;
    return last_ = found;
  }

  // In the order of their first use.
  [[nodiscard]] HugeVector<Entry>& entries() { return entries_; }
  [[nodiscard]] const HugeVector<Entry>& entries() const { return entries_; }

 private:
  [[gnu::noinline]] std::uint32_t Search(const Key& key) {
    if (2 * entries_.size() >= slots_.size()) Grow();
    std::uint32_t& slot = SlotFor(key);
    if (slot == 0) {
      entries_.push_back({key});
      slot = static_cast<std::uint32_t>(entries_.size());
    }
    return slot - 1;
  }

  std::uint32_t& SlotFor(const Key& key) {
    const std::uint64_t hash =
        Scatter(Scatter(key.from + (key.context << 32)) + key.to + (key.start << 16));
    for (std::size_t at = hash >> (64 - bits_);; at = (at + 1) & (slots_.size() - 1)) {
      if (slots_[at] == 0 || entries_[slots_[at] - 1].key == key) return slots_[at];
    }
  }

  void Grow() {
    slots_.assign(std::size_t{1} << (bits_ += 2), 0);
    for (std::uint32_t i = 0; i < entries_.size(); ++i) SlotFor(entries_[i].key) = i + 1;
  }

  HugeVector<Entry> entries_;
  HugeVector<std::uint32_t> slots_;  // An index and 1. Open addressing, at most half full.
  int bits_ = 6;
  std::uint32_t last_ = 0;
};

}  // namespace auxreel

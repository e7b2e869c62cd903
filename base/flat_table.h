#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/large_array.h"

namespace auxreel {

// An open-addressing hash table for hot paths; nothing is ever erased. An Entry has a `key` with
// Hash() and ==, and an empty() that is true of zero bytes.
template <typename Entry>
class FlatTable {
 public:
  using Key = decltype(Entry::key);

  // Enough to look up with, and small enough to live in registers. Valid until the next Add().
  struct View {
    Entry* entries;
    unsigned shift;

    // The entry of `key`, or the empty one where it would go.
    [[nodiscard]] Entry& Find(const Key& key) const {
      std::size_t index = (key.Hash() * kGoldenRatio) >> shift;
      while (!(entries[index].key == key) && !entries[index].empty()) [[unlikely]] {
        index = (index + 1) & (SIZE_MAX >> shift);
      }
      return entries[index];
    }
  };

  [[nodiscard]] View view() const {
    return {entries_.begin(), static_cast<unsigned>(std::countl_zero(entries_.size()) + 1)};
  }

  // The key must be new.
  Entry& Add(const Entry& entry) {
    if (++count_ * kSparseness > entries_.size()) Grow();
    return view().Find(entry.key) = entry;
  }

  [[nodiscard]] std::size_t bytes() const { return entries_.bytes(); }

 private:
  static constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  static constexpr std::size_t kSparseness = 3;  // A second probe is a mispredicted branch.

  void Grow() {
    const LargeArray<Entry> old = std::exchange(entries_, LargeArray<Entry>(entries_.size() * 2));
    const View table = view();
    for (const Entry& entry : old) {
      if (!entry.empty()) table.Find(entry.key) = entry;
    }
  }

  LargeArray<Entry> entries_{1024};
  std::size_t count_ = 0;
};

}  // namespace auxreel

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

  // The entry of `key`, or the empty one where it would go. Valid until the next Add().
  [[nodiscard]] Entry& Find(const Key& key) const {
    std::size_t index = (key.Hash() * kGoldenRatio) >> (std::countl_zero(entries_.size()) + 1);
    while (!(entries_[index].key == key) && !entries_[index].empty()) {
      index = (index + 1) & (entries_.size() - 1);
    }
    return entries_[index];
  }

  // The key must be new.
  Entry& Add(const Entry& entry) {
    if (++count_ * kSparseness > entries_.size()) Grow();
    return Find(entry.key) = entry;
  }

  [[nodiscard]] std::size_t bytes() const { return entries_.bytes(); }

 private:
  static constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  static constexpr std::size_t kSparseness = 2;

  void Grow() {
    const LargeArray<Entry> old = std::exchange(entries_, LargeArray<Entry>(entries_.size() * 2));
    for (const Entry& entry : old) {
      if (!entry.empty()) Find(entry.key) = entry;
    }
  }

  LargeArray<Entry> entries_{1024};
  std::size_t count_ = 0;
};

}  // namespace auxreel

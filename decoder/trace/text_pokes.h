#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

// The kernel's changes to its own code. A copy of kcore may have been made before or after any of
// them, so the old bytes of later pokes count as much as the new bytes of earlier ones. Owned by a
// TaskTable.
class TextPokes {
 public:
  struct Poke {
    std::uint64_t address = 0;
    std::uint64_t image = 0;  // What lay at the address: a poke does not outlast it.
    std::uint64_t order = 0;
    PerfTime time;
    Bytes old_bytes;
    Bytes new_bytes;
  };

  void Add(const TextPokeRecord& record, std::uint64_t image, PerfTime time);

  // Drops the pokes in a range that were made up to `time`.
  void Remove(std::uint64_t start, std::uint64_t end, PerfTime time);

  // Drops those that a later one, made by `before`, covers.
  void Forget(PerfTime before);

  // Those that touch a range of an image, or any image if it is 0, oldest first.
  [[nodiscard]] std::vector<const Poke*> Touching(std::uint64_t start, std::uint64_t end,
                                                  std::uint64_t image) const;

  // Makes `code`, which lies at `address`, what it was at `time`.
  static void Patch(std::span<const Poke* const> pokes, PerfTime time, std::uint64_t address,
                    std::span<std::byte> code);

  [[nodiscard]] std::size_t size() const { return pokes_.size(); }

 private:
  using Pokes = std::multimap<std::uint64_t, Poke>;

  Pokes pokes_;  // By address.
  std::deque<std::pair<PerfTime, std::uint64_t>> recent_;
  std::size_t longest_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace auxreel

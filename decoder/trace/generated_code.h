// The code of one process that came in TEXT_POKE records, as of any recent time. The emulator
// writes one for whatever runs that is in no file, or differs from its file. Owned by a MemoryMap.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/range_history.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

class GeneratedCode {
 public:
  // Returns whether the bytes take the place of other code, as they may do `over_file`. Those that
  // do not are taken to have been there all along.
  bool Write(const TextPokeRecord& poke, PerfTime time, bool over_file);

  // From `address` on, though not always all that is known. Valid until the next change.
  [[nodiscard]] ByteSpan At(std::uint64_t address, PerfTime time) const;

  // How many of the `size` bytes from `address` come before any that it has.
  [[nodiscard]] std::size_t SizeBefore(std::uint64_t address, std::size_t size,
                                       PerfTime time) const;

  // Records that bring an empty one to this state.
  [[nodiscard]] std::vector<TextPokeRecord> Pokes(PerfTime time) const;

  void Forget(PerfTime before);

 private:
  static constexpr std::uint64_t kChunkSize = 256;  // A change copies one.

  struct Chunk {
    std::array<std::byte, kChunkSize> bytes{};
    std::bitset<kChunkSize> known;
  };

  bool WriteInChunk(std::uint64_t address, ByteSpan bytes, PerfTime time, bool over_file);

  std::map<std::uint64_t, History<Chunk>> chunks_;          // By address / kChunkSize.
  std::deque<std::pair<PerfTime, std::uint64_t>> changes_;  // Chunks with a past to forget.
};

}  // namespace auxreel

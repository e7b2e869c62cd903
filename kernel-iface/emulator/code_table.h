// The blocks of one process by their numbers, and the bytes that it has run which are in no file.
// Owned by a ProcessTracer; a child starts with a copy.
//
// A decoder sees the code of files, and over that the bytes of our TEXT_POKE records. A block that
// disagrees with that view is held back until it runs, and the view is then put right. So is one
// whose bytes another has since replaced, because they can come back with no new translation.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "kernel-iface/emulator/block.h"
#include "kernel-iface/emulator/tool_abi.h"

namespace auxreel::emulator {

class CodeTable {
 public:
  enum class News {
    kNone,
    kAddition,  // Where a decoder had no code.
    kRewrite,   // Where it may have had other code.
  };

  struct Admitted {
    Block block;
    News news = News::kNone;
    Bytes code;  // If there is news.
  };

  // False if the message makes no sense.
  [[nodiscard]] bool Define(const BlockMessage& message, ByteSpan code);

  // Those that are held back have no instructions here.
  [[nodiscard]] std::span<const Block> blocks() const { return blocks_; }

  // A block that is about to run. Nothing if there is no such number, or too much code.
  std::optional<Admitted> Admit(std::uint32_t number);

 private:
  static constexpr std::uint64_t kChunkSize = 256;

  struct Chunk {
    std::array<std::byte, kChunkSize> bytes{};
    std::bitset<kChunkSize> known;
  };

  struct Held {
    Block block;
    Bytes code;
    bool has_file = false;
  };

  [[nodiscard]] News Compare(std::uint64_t start, ByteSpan code) const;
  void HoldOverlapping(const Block& newer);

  std::vector<Block> blocks_;
  std::unordered_map<std::uint32_t, Held> held_;
  std::unordered_map<std::uint64_t, Chunk> poked_;       // By address / kChunkSize.
  std::map<std::uint64_t, std::uint32_t> poked_blocks_;  // The numbers of its blocks, by address.
};

}  // namespace auxreel::emulator

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/block_shape.h"

namespace auxreel {

// Decodes instructions with Zydis, and remembers them in a tree by their first bytes. Apart from
// their numbers, a program has few distinct ones. Owned by one thread.
class InstructionCache {
 public:
  struct Instruction {
    std::uint8_t length = 0;
    BlockEnd ending = BlockEnd::kPlain;
    std::uint16_t flags = 0;
    std::uint8_t displacement_size = 0;  // Of a direct branch, whose last bytes it is.

    bool operator==(const Instruction&) const = default;
  };

  // The one that `code` starts with.
  std::optional<Instruction> Decode(ByteSpan code, ExecMode mode) {
    auto node = static_cast<std::size_t>(mode);
    for (const std::byte byte : code) {
      const Entry entry = nodes_[node][std::to_integer<std::size_t>(byte)];
      if (entry == 0) break;
      if (entry >= kFirstLeaf) {
        const Instruction& known = leaves_[entry - kFirstLeaf];
        return known.length <= code.size() ? std::optional(known) : std::nullopt;
      }
      node = entry;
    }
    return Learn(code, mode);
  }

 private:
  using Entry = std::uint16_t;  // Zero, a node, or a leaf.
  using Node = std::array<Entry, 256>;
  static constexpr Entry kFirstLeaf = 4096;

  std::optional<Instruction> Learn(ByteSpan code, ExecMode mode);
  void Remember(ByteSpan telling, ExecMode mode, const Instruction& instruction);

  std::vector<Node> nodes_ = std::vector<Node>(3);  // A root for each mode.
  std::vector<Instruction> leaves_;
};

}  // namespace auxreel

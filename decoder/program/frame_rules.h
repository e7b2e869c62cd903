// Unwinds a copied stack by DWARF call frame information, and tells from that where functions lie.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "decoder/dwarf/call_frames.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/go_table.h"

namespace auxreel {

// A frame's registers, by DWARF number. On x86 the one after the general ones is the address.
struct FrameRegisters {
  std::array<std::optional<std::uint64_t>, dwarf::kRegisterCount> values;
};

// The DWARF numbers of the registers that unwinding starts from.
struct SpecialRegisters {
  unsigned frame_pointer;
  unsigned stack_pointer;
  unsigned address;
  unsigned word_size;
};
inline constexpr SpecialRegisters kSpecial64{6, 7, 16, 8};
inline constexpr SpecialRegisters kSpecial32{5, 4, 8, 4};

// The top of a thread's stack, as a sample copied it.
struct StackCopy {
  std::uint64_t start = 0;
  ByteSpan bytes;
  std::size_t word_size = 8;
  mutable bool overrun = false;  // Whether something past its end has been asked for.

  [[nodiscard]] std::optional<std::uint64_t> WordAt(std::uint64_t address) const;
};

// How to get from the frame at one address to its caller's. It points into what `row` does.
class FrameRule {
 public:
  FrameRule(const dwarf::FrameRow& row, const SpecialRegisters& special);

  // For code that has saved no register, and has `words` on the stack below its return address.
  static FrameRule OfFixedFrame(unsigned words, const SpecialRegisters& special);

  // Registers that cannot be recovered are unknown in the result.
  [[nodiscard]] FrameRegisters Apply(const FrameRegisters& frame, const StackCopy& stack) const;

  // The caller was interrupted, so its address is not that of a return.
  [[nodiscard]] bool signal_frame() const { return signal_frame_; }

  // There is no caller.
  [[nodiscard]] bool outermost() const { return outermost_; }

 private:
  std::uint64_t cfa_register_;
  std::uint64_t cfa_offset_;
  ByteSpan cfa_expression_;
  std::vector<std::pair<unsigned, dwarf::RegisterRule>> saved_;
  unsigned stack_pointer_;
  bool signal_frame_;
  bool outermost_ = true;
};

// The call frame information of one x86 file: .eh_frame, or else .debug_frame or Go's table. Places
// are offsets in the file. Not thread-safe.
class FrameRules {
 public:
  // The code that one entry describes, or the gap between two entries.
  struct Bounds {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    bool described = false;
  };

  FrameRules() = default;
  explicit FrameRules(int fd);

  // Valid until the next call.
  const FrameRule* At(std::uint64_t offset);

  [[nodiscard]] Bounds BoundsAt(std::uint64_t offset) const;

  // Whether the code at `start` finds a frame that is set up already. No call leads there: it is
  // a part that the compiler moved out of a function.
  [[nodiscard]] bool BeginsInsideFrame(std::uint64_t start) const;

  [[nodiscard]] std::size_t bytes() const {
    return eh_frame_.bytes() + debug_frame_.bytes() + (go_ ? go_->bytes() : 0);
  }

 private:
  [[nodiscard]] std::optional<dwarf::FrameRow> RowAt(std::uint64_t offset) const;

  SpecialRegisters special_ = kSpecial64;
  LoadSegments segments_;
  dwarf::CallFrames eh_frame_;
  dwarf::CallFrames debug_frame_;
  std::optional<GoTable> go_;
  std::vector<Extent> stubs_;
  std::unordered_map<std::uint64_t, std::optional<FrameRule>> known_;
};

}  // namespace auxreel

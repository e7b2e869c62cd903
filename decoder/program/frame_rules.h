// DWARF call frame information, for unwinding a copied stack.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/dwarf_file.h"

namespace auxreel {

// A frame's registers, by DWARF number. On x86 the one after the general ones is the address.
struct FrameRegisters {
  static constexpr unsigned kCount = 17;
  std::array<std::optional<std::uint64_t>, kCount> values;
};

// The top of a thread's stack, as a sample copied it.
struct StackCopy {
  std::uint64_t start = 0;
  ByteSpan bytes;
  std::size_t word_size = 8;
  mutable bool overrun = false;  // Whether something past its end has been asked for.

  [[nodiscard]] std::optional<std::uint64_t> WordAt(std::uint64_t address) const;
};

// How to get from the frame at one address to its caller's.
class FrameRule {
 public:
  // Nothing if the call frame information has no entry for `address`.
  static std::optional<FrameRule> Read(Dwarf_CFI* cfi, std::uint64_t address,
                                       unsigned stack_pointer);

  // Registers that cannot be recovered are unknown in the result.
  [[nodiscard]] FrameRegisters Apply(const FrameRegisters& frame, const StackCopy& stack) const;

  // The caller was interrupted, so its address is not that of a return.
  [[nodiscard]] bool signal_frame() const { return signal_frame_; }

  // There is no caller.
  [[nodiscard]] bool outermost() const { return outermost_; }

 private:
  using Expression = std::vector<Dwarf_Op>;

  Expression cfa_;
  std::vector<std::pair<unsigned, Expression>> saved_;
  unsigned stack_pointer_ = 0;
  bool signal_frame_ = false;
  bool outermost_ = false;
};

// The call frame information of one x86 file: .eh_frame, or else .debug_frame. Not thread-safe.
class FrameRules {
 public:
  FrameRules() = default;
  FrameRules(int fd, FileOpener& opener, std::int32_t pid);

  // For the instruction at an offset in the file. Valid until the next call.
  const FrameRule* At(std::uint64_t offset);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::optional<ElfFile> elf_;
  LoadSegments segments_;
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> eh_frame_{nullptr, &dwarf_cfi_end};
  std::unique_ptr<DwarfFile> dwarf_;
  std::unordered_map<std::uint64_t, std::optional<FrameRule>> known_;
  std::size_t bytes_ = 0;
};

// The DWARF numbers of the registers that unwinding starts from.
struct SpecialRegisters {
  unsigned frame_pointer;
  unsigned stack_pointer;
  unsigned address;
};
inline constexpr SpecialRegisters kSpecial64{6, 7, 16};
inline constexpr SpecialRegisters kSpecial32{5, 4, 8};

}  // namespace auxreel

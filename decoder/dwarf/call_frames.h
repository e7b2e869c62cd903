// Call frame information (6.4), as in .debug_frame, and with the changes that the Linux Standard
// Base makes for .eh_frame. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "decoder/dwarf/cursor.h"

namespace auxreel::dwarf {

// x86-64's general registers and its return address. Rules for others are passed over.
inline constexpr unsigned kRegisterCount = 17;

// Where the caller's value of a register is (6.4.1).
struct RegisterRule {
  enum class Kind : std::uint8_t {
    kUnchanged,
    kUndefined,
    kAtOffset,  // From the CFA.
    kIsOffset,
    kInRegister,
    kAtExpression,
    kIsExpression,
  };

  Kind kind = Kind::kUnchanged;
  std::uint64_t number = 0;  // The offset or the register.
  ByteSpan expression;
};

// The rules at one address. The canonical frame address is the caller's stack pointer.
struct FrameRow {
  std::uint64_t cfa_register = UINT64_MAX;
  std::uint64_t cfa_offset = 0;
  ByteSpan cfa_expression;  // Takes the place of those two.
  std::array<RegisterRule, kRegisterCount> registers;
  bool signal_frame = false;
};

class CallFrames {
 public:
  static constexpr std::size_t kMaxInstructionBytes = 256 << 10;  // Of one function.
  static constexpr std::size_t kMaxRememberedStates = 16;

  enum class Kind { kEhFrame, kDebugFrame };

  // A frame description entry, which covers one function or a part that was split off one.
  struct Entry {
    std::uint64_t start = 0;
    std::uint32_t size = 0;
    std::uint32_t offset = 0;  // In the section.
  };

  CallFrames() = default;

  // `address` is the section's own, as linked. Lists its entries as far as they are whole.
  CallFrames(Kind kind, Bytes section, std::uint64_t address, std::uint8_t address_size);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }  // By address.
  [[nodiscard]] const Entry* Find(std::uint64_t address) const;

  // Nothing if there is no entry, or it is damaged or past a limit. Points into this object.
  [[nodiscard]] std::optional<FrameRow> RowAt(std::uint64_t address) const;

  [[nodiscard]] std::size_t bytes() const {
    return section_.size() + entries_.size() * sizeof(Entry);
  }

 private:
  class Interpreter;

  // A common information entry.
  struct Common {
    std::uint64_t code_alignment = 1;
    std::uint64_t data_alignment = 1;
    std::uint8_t pointer_encoding = 0;
    bool has_augmentation_data = false;
    bool signal_frame = false;
    ByteSpan instructions;
  };

  struct Description {
    const Common* common = nullptr;
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    ByteSpan instructions;
  };

  [[nodiscard]] std::optional<Common> ReadCommon(Cursor section) const;
  [[nodiscard]] std::optional<Description> Describe(std::uint64_t offset) const;
  std::uint64_t ReadPointer(Cursor& in, std::uint8_t encoding) const;

  Kind kind_ = Kind::kEhFrame;
  Bytes section_;
  std::uint64_t address_ = 0;
  std::uint8_t address_size_ = 8;
  mutable std::unordered_map<std::uint64_t, std::optional<Common>> commons_;  // By offset.
  std::vector<Entry> entries_;
};

}  // namespace auxreel::dwarf

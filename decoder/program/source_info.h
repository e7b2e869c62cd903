// What a program's debugging information says of its code: lines, functions and inlined calls.
// DWARF, Go's tables and the copy that a capture carries each answer through this interface.
// Addresses are as linked. All text is untrusted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace auxreel {

// One path may have several of these, since each compilation unit lists its own files.
struct SourceFile {
  std::string path;  // Absolute, if the compiler noted its folder.

  std::optional<std::array<std::byte, 16>>
      md5;  // Of the content. clang gives it, and gcc does not.
};

struct SourcePlace {
  const SourceFile* file = nullptr;  // Null if it is unknown.
  std::uint32_t line = 0;            // 0 for code that belongs to no line.
};

// Code that comes from one line.
struct LineRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  SourcePlace place;
  std::uint16_t column = 0;  // From 1, or 0 if it is unknown.
  bool is_statement = true;  // The line's work begins here, so a debugger would stop here.
};

// A function, or one call that the compiler has replaced with a function's body.
struct SourceScope {
  const SourceScope* caller = nullptr;  // What it is inlined into. Null for a function.
  std::string_view linkage_name;        // Or else the plain one. May be empty.
  std::uint64_t entry = 0;              // Where its code begins to run.
  SourcePlace declared;
  SourcePlace call;  // In `caller`.
};

// Code that has one innermost scope.
struct ScopeRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  const SourceScope* scope = nullptr;  // Null where none is known.
};

// Reads its tables as they are needed. Files, scopes and names live as long as it does. Not
// thread-safe.
class SourceInfo {
 public:
  virtual ~SourceInfo() = default;

  virtual std::optional<LineRange> LineAt(std::uint64_t address) = 0;

  // The range always holds `address`, so that a caller can step through code by ranges.
  virtual ScopeRange ScopeAt(std::uint64_t address) = 0;

  // In no order. A line whose code has been merged into the next one's has an empty range.
  virtual void ForEachLine(const std::function<void(const LineRange&)>& visit) = 0;

  // In no order, and only ranges that have a scope.
  virtual void ForEachScope(const std::function<void(const ScopeRange&)>& visit) = 0;

  // Of memory, roughly.
  [[nodiscard]] virtual std::size_t bytes() const = 0;
};

}  // namespace auxreel

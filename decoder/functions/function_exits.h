#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "decoder/functions/find_function.h"
#include "decoder/program/elf_symbols.h"

// Where calls of a function begin and end. A probe on data, or in the middle of an instruction,
// would change the program. So every file offset here was reached by following the code from a
// function's entry, and holds an instruction that the kernel can probe.
namespace auxreel {

class CodeFollower;

struct FunctionExits {
  std::vector<std::uint64_t> returns;  // Its `ret` instructions, and those of its cold part.
  bool may_end_elsewhere = false;      // After a tail call, or in code that could not be followed.
  bool loops_to_entry = false;         // One call may pass the entry many times.
  bool calls_others = false;           // So an exception may leave it.
};

// Of one file, which with its symbols must outlive it. Owned by one thread.
class ExitFinder {
 public:
  // `has_frame_rule` tells whether the file has call frame information for an offset.
  ExitFinder(int file, const ElfSymbols& symbols,
             std::function<bool(std::uint64_t)> has_frame_rule);
  ~ExitFinder();

  // The first instruction that bears a probe, if every call comes to it with the stack untouched.
  [[nodiscard]] std::optional<std::uint64_t> EntryOf(const ElfFunction& function) const;

  FunctionExits ExitsOf(const ElfFunction& function);

  // The instructions that follow the file's own direct calls of `function`.
  std::vector<std::uint64_t> ReturnSitesOf(const ElfFunction& function);

  // Whether what lay on top of the stack at some function's entry is a place that a call returns
  // to.
  bool IsReturnSite(std::uint64_t offset);

 private:
  const int file_;
  const ElfSymbols& symbols_;
  const std::unique_ptr<CodeFollower> code_;
};

}  // namespace auxreel

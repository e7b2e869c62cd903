#pragma once

#include <cstdint>

namespace auxreel {

// Names a file or a pipe to which an emulated recording writes its true path: an array of
// TrueBranch, in order for each thread. It comes from the emulator and not from the packets, so
// that tests can hold a decoder against it.
inline constexpr const char* kTruePathVariable = "AUXREEL_TRUE_PATH";

struct TrueBranch {
  std::uint64_t from = 0;          // Zero where tracing begins.
  std::uint64_t to = 0;            // Zero where it ends.
  std::uint64_t instructions = 0;  // Since the thread's previous branch, with this one.
  std::int32_t tid = 0;
  std::uint32_t flags = 0;  // Of branch_flag.
  bool operator==(const TrueBranch&) const = default;
};

}  // namespace auxreel

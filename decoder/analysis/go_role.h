// The functions of Go's runtime by which a thread leaves one goroutine and takes up another.
#pragma once

#include <cstdint>
#include <string_view>

namespace auxreel {

enum class GoRole : std::uint8_t {
  kNone,
  kStart,   // The program's first: no goroutine exists yet.
  kSwitch,  // The goroutine calls it to run on its thread's own stack, and goes on after the call.
  kPark,    // From here on the goroutine sleeps, and any thread may resume it.
  kYield,   // The same, but it is ready to run.
  kHandOver,  // It sleeps, and the thread goes straight on with another.
  kRecover,   // It will go on in one of its callers, which has recovered from a panic.
  kReturned,  // What its outermost function returns to.
  kEnd,       // It is over.
  kSchedule,  // The thread looks for any goroutine to run.
  kLocked,    // The thread waits for the one that it ran last, which is locked to it.
  kResume,    // It jumps to where a goroutine goes on, or starts.
};

// By a function's name, as in runtime/proc.go and runtime/asm_amd64.s.
GoRole GoRoleOf(std::string_view name);

}  // namespace auxreel

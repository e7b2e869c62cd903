// Where calls of a function that Go's compiler has made begin and end.
#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "decoder/functions/function_exits.h"

namespace auxreel {

struct GoExits {
  // The instruction that makes the frame. The check for room on the stack comes before it, and is
  // run again each time that the runtime has grown the stack or preempted the goroutine. A function
  // without a frame has neither.
  std::optional<std::uint64_t> entry;
  FunctionExits exits;
};

// `code` is all of an x86-64 function, and lies at `offset` in its file. The compiler puts no data
// among the instructions, so they are read straight through. That also finds the `ret` by which a
// function leaves after it has recovered from a panic, to which no branch leads. Nothing if some of
// it is no instruction.
std::optional<GoExits> FindGoExits(ByteSpan code, std::uint64_t offset);

}  // namespace auxreel

// How often each piece of code ran, from a raw trace, with no event made for any branch. A
// CountSink in the DecodeOptions asks for it. The sink runs on the pipeline's thread.
#pragma once

#include <cstdint>
#include <span>

#include "decoder/program/block_shape.h"
#include "proto/record/time.h"

namespace auxreel {

// Instructions in a row that all ran, and of which only the last may be a branch. Blocks overlap,
// since code is also entered in the middle and left there by interrupts. The count of an
// instruction is the sum over the blocks that hold it.
struct BlockCount {
  std::uint64_t address = 0;
  std::uint64_t last_address = 0;  // Of its last instruction.
  std::uint32_t instructions = 0;
  ExecMode mode = ExecMode::k64;
  std::uint64_t count = 0;
};

// One way out of a branch. Addresses and flags are as in a Branch, so interrupts and the places
// where tracing begins and ends are edges too.
struct EdgeCount {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint16_t flags = 0;
  std::uint16_t length = 0;  // Of the instruction at `from`.
  bool taken = true;         // Otherwise it is conditional, and `to` is the next instruction.
  std::uint64_t count = 0;
};

// What one process has run since it was last told of. A block or an edge may be listed more than
// once, and the order and the grouping depend on the number of workers; the sums do not.
struct CodeCounts {
  std::int32_t pid = -1;  // TaskTable::kKernel for the kernel's own code, whoever ran it.
  PerfTime first;         // When it ran; zero without times. Name JIT code as of `first`.
  PerfTime last;
  std::span<const BlockCount> blocks;
  std::span<const EdgeCount> edges;
};

class CountSink {
 public:
  virtual ~CountSink() = default;

  // Whether edges are wanted for indirect jumps, at a hash look-up for each one that runs. Those
  // of near returns are never counted, and all others always. Asked once.
  [[nodiscard]] virtual bool WantsIndirectJumps() const = 0;

  // Whether to count what a thread runs from `time` on, with the task table as of then. It is asked
  // again after each PSB, switch, system call and interrupt, so a range of times is cut at those.
  virtual bool Takes(std::int32_t pid, std::int32_t tid, PerfTime time) = 0;

  // Comes while the task table still maps these addresses as they ran: before a record changes
  // that, and at the latest before the EventSink's Finish().
  virtual void OnCounts(const CodeCounts& counts) = 0;
};

}  // namespace auxreel

#pragma once

#include <cstdint>
#include <optional>

#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/state.h"

namespace auxreel::pt {

// Follows the code from the stream's address to where a packet takes effect, one block at a time,
// and reports the branches and the sampled instructions on the way. Each method that returns a bool
// returns false after a fault, which it has reported. Direct jumps and calls send no packet (SDM,
// "Direct Transfer COFI"). Lives for one Decoder::Decode().
class Flow {
 public:
  Flow(const Config& config, BlockGraph& graph, State& state, Reporter& reporter)
      : config_(config), graph_(graph), state_(state), reporter_(reporter) {}

  // Uses the pending outcomes, up to an emulated PTWRITE or a deferred TIP (SDM, "Deferred TIPs").
  void FollowOutcomes();

  // Goes to the next indirect branch, and returns it for the caller to report with its target.
  struct PendingBranch {
    std::uint32_t kinds = 0;
    Branch branch;
  };
  std::optional<PendingBranch> ToIndirectBranch();

  // The same for a TIP.PGD, which any branch may send by leaving the address filters.
  std::optional<PendingBranch> ToLastBranch(std::optional<std::uint64_t> target);

  // Goes up to the instruction at `address`, which does not run.
  bool ToAddress(std::uint64_t address);

  // Whether ToAddress() would work. Changes nothing.
  bool CanReach(std::uint64_t address);

  bool HasCodeAt(std::uint64_t address);

  // Whether the next instruction is a VMLAUNCH or a VMRESUME.
  bool AtVmEntry();

  // Counts the instructions that have run of a block whose end has not.
  void CountUnfinishedBlock();

  // Reports it, and seeks the next address.
  void Fail(TraceError error);

 private:
  // The last instruction of a block, about to run.
  struct Exit {
    Block block;
    bool sampled = false;
  };
  enum class Outcome { kAtExit, kAtAddress, kFailed };

  // Watches direct branches for a loop that no packet can ever end.
  struct LoopWatch {
    std::uint64_t jumps = 0;
    std::uint64_t checkpoint = 0;
    std::uint64_t renew_at = 1;
    std::uint64_t interval = 0;
    bool Repeats(std::uint64_t target);
  };

  // Runs on, through direct jumps and calls, until `stop` accepts a block's exit.
  template <typename Stop>
  Outcome RunUntil(Exit& exit, When when, std::optional<std::uint64_t> address, Stop stop);
  Outcome RunToExit(Exit& exit, When when, std::optional<std::uint64_t> address);
  BlockShape ShapeOfSlot(std::optional<std::uint64_t> next_fup);
  bool FollowsCall(std::uint64_t address);
  bool TakeDirect(const Exit& exit, When when, LoopWatch& watch);
  bool TakeOutcome(const Exit& exit);

  // Runs the exit's instruction. Sets `return_to` if that is a return.
  PendingBranch Retire(const Exit& exit, std::optional<std::uint64_t>* return_to = nullptr);
  void CountBlock(std::uint64_t last_address);
  void Sample();
  [[nodiscard]] std::uint64_t Ticks() const;
  [[nodiscard]] std::uint16_t ContextFlags() const;
  Exit BlockAt(std::uint64_t address);

  const Config& config_;
  BlockGraph& graph_;
  State& state_;
  Reporter& reporter_;
};

}  // namespace auxreel::pt

#pragma once

#include <array>
#include <cstdint>

#include "decoder/pt/decision_times.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/run_cache.h"
#include "decoder/pt/state.h"

namespace auxreel::pt {

// Follows the code through a PacketScan's decisions, a run at a time. It works on a copy of what it
// needs of the State, so that a scan with a fault in it can be dropped. For 1 1 1 0 0:
//
//   table    takes   run                        return stack afterwards
//   401000           mov, mov, call work        40100f
//   401013   1       dec, ret
//   40100f   1       jnz taken, call work       40100f
//   401013   1       dec, ret
//   40100f   0 0     jnz not taken, jmp *%rcx
//
// Only the first run of each kind reads the block graph. After that, its branches are copied.
class RunFollower {
 public:
  RunFollower(const Config& config, BlockGraph& graph, std::size_t cache_bytes, bool has_avx2)
      : config_(config),
        has_avx2_(has_avx2),
        runs_(config, graph, cache_bytes),
        scan_(config, has_avx2),
        times_(config, scan_, has_avx2) {}

  // They are members so that the hot loop reaches all from one register.
  RunCache& runs() { return runs_; }
  PacketScan& scan() { return scan_; }
  DecisionTimes& times() { return times_; }

  // At most `instructions` may run.
  void Start(const State& state, const CodeSpace& space, std::uint64_t instructions, Decoded& out);

  // Goes on until that many decisions are made, and no further.
  bool GoTo(std::uint32_t decided);

  [[nodiscard]] std::uint64_t instructions() const { return at_.instructions; }

  // After GoTo() has failed: how many decisions may be good. It is fewer than were asked for.
  [[nodiscard]] std::uint32_t good_decisions() const { return good_decisions_; }

  // Hands over the branches, and moves the address, the return stack and the counts on.
  void Finish(State& state);

 private:
  // What changes at each step.
  struct Cursor {
    TableId table;
    std::uint32_t decided;
    std::uint32_t instructions;
    std::uint32_t counted;  // The instructions at the last branch that was written.
    const PacketScan::Tip* tip;
    RunCell** top;  // Past the innermost of `calls_`.
    Branch* out;
    Link* last_link;
  };

  template <bool kAllBranches>
  class Stepper;

  bool Advance(std::uint32_t decided);
  bool Steps(std::uint32_t until, Link* only);
  bool Locate();
  Link* LinkFor(std::uint64_t decisions, std::uint32_t count);
  void MakeRoom();

  const Config& config_;
  const bool has_avx2_;
  RunCache runs_;
  PacketScan scan_;
  DecisionTimes times_;

  CodeSpace space_;
  Decoded* out_ = nullptr;
  Branch* first_out_ = nullptr;
  Branch* out_end_ = nullptr;
  std::uint32_t most_instructions_ = 0;
  std::uint32_t good_decisions_ = 0;
  Cursor at_{};
  std::uint64_t start_ = 0;
  Link uncached_{};  // A run that is not in a table.

  // The return stack. Calls that have no cell in the cache have one here, at their own depth.
  std::array<RunCell*, ReturnStack::kCapacity> calls_{};
  std::array<RunCell, ReturnStack::kCapacity> uncached_calls_{};
};

}  // namespace auxreel::pt

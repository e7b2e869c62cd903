#pragma once

#include <cstddef>

#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/run_cache.h"
#include "decoder/pt/run_follower.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// Decodes the common packets up to 4 KiB at a time, and leaves the State as the Walker would have.
// Where anything else happens, it keeps the packets before that. Owned by one worker.
//
//   bytes -> PacketScan -> decisions -> DecisionTimes -> RunFollower, with its RunCache -> branches
//
// The example in each stage's header is the program of docs/intel-pt.md.
class FastPath {
 public:
  FastPath(const Config& config, BlockGraph& graph, std::size_t cache_bytes);

  // Takes one scan, of `room` bytes at most. Returns how many bytes the Walker should
  // take before the next call.
  std::size_t Advance(const Input& input, std::size_t room, State& state, Reporter& reporter,
                      Decoded& out);

  // The graph is about to be cleared.
  void Forget() { follower_.runs().Clear(); }

 private:
  [[nodiscard]] bool Applies(const State& state) const;
  bool Follow(std::uint64_t instructions, State& state, Reporter& reporter, Decoded& out);

  const Config& config_;
  RunFollower follower_;
  PacketScan& scan_ = follower_.scan();
  DecisionTimes& times_ = follower_.times();

  // How much to scan. What lies past a fault is scanned in vain, so it shrinks where they are many.
  std::size_t scan_limit_ = PacketScan::kBlockBytes;
};

}  // namespace auxreel::pt

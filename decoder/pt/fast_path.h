#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>

#include "decoder/pt/config.h"
#include "decoder/pt/decision_times.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/path_writer.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/run_cache.h"
#include "decoder/pt/run_follower.h"
#include "decoder/pt/scan_ahead.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// How far one call of Decoder::Decode() may go.
struct Limits {
  std::size_t weight = SIZE_MAX;           // See Decoded::weight().
  std::uint64_t stop_offset = UINT64_MAX;  // Stops after a PSB+ that starts here or later.

  // How many bytes may be followed ahead. What a call leaves of that work is kept for the next one
  // with the same `input_id`, whose bytes must be in the same memory.
  std::size_t ahead = 0;
  std::uint64_t input_id = 0;
};

// Decodes the common packets up to 4 KiB at a time, and leaves the State as the Walker would have.
// Where anything else happens, it keeps the packets before that. Owned by one worker.
//
//   bytes -> PacketScanner -> decisions -> RunFollower, with its RunCache -> runs
//                                 |                                           |
//                                 '------> DecisionTimes -----------------> PathWriter -> events
//
// The first row needs no time and no thread, so ScanAhead does it for several PSB segments at once.
// The example in each stage's header is the program of docs/intel-pt.md.
class FastPath {
 public:
  FastPath(const Config& config, BlockGraph& graph, std::size_t cache_bytes);

  // Takes one scan. Returns how many bytes the Walker should take before the next call.
  std::size_t Advance(const Input& input, const Limits& limits, State& state, Reporter& reporter,
                      Decoded& out);

  // No further call will be about this input.
  void Release(std::uint64_t input_id);

  // The graph is about to be cleared.
  void Forget();

 private:
  struct Ahead {
    std::uint64_t input_id;
    ScanAhead paths;
    std::size_t used = 0;  // Of their bytes, those that were guessed right.
  };

  // What one call of Advance() works on.
  struct Call {
    const Input& input;
    State& state;
    Reporter& reporter;
    Decoded& out;
    Tsc until;
  };

  [[nodiscard]] bool Applies(const State& state) const;
  Ahead& AheadOf(std::uint64_t input_id);
  void LookAhead(const Call& call, const Limits& limits, Ahead& ahead);
  std::size_t ScanAndTake(const Call& call, std::size_t most_bytes, std::uint32_t most_decisions);
  std::optional<std::uint32_t> Take(const Call& call, Path& path);

  const Config& config_;
  BlockGraph& graph_;
  const bool has_avx2_;
  RunCache runs_;
  PacketScanner scanner_;
  RunFollower follower_;
  DecisionTimes times_;
  PathWriter writer_;

  std::list<Ahead> aheads_;            // The latest first.
  std::size_t bytes_to_go_alone_ = 0;  // After guesses that were mostly wrong.
  Path alone_;

  // How much to scan alone. What lies past a fault is scanned in vain, so it shrinks where they are
  // many.
  std::size_t scan_limit_ = PacketScan::kBlockBytes;
};

}  // namespace auxreel::pt

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/run_follower.h"

namespace auxreel::pt {

// The paths of several PSB segments, followed together before the decoder gets to them. Nothing is
// carried over a PSB, so each segment can have a lane.
//
//   packets   TNT TIP TNT   PSB+   TNT TNT   FUP TIP.PGD TIP.PGE   TIP TNT   PSB+   TNT ...
//   paths     0                    1                               2                3
//   lanes     first                second                          second           third
//
// What lies between two paths is the walker's. Here it is only read far enough to guess where the
// next path starts, and in whose code. The decoder checks each guess against its true state, so a
// wrong one costs time and nothing else. Owned by one worker.
class ScanAhead {
 public:
  // What the guesses take the two halves of the address space for.
  struct Spaces {
    CodeSpace user;
    CodeSpace kernel;
  };

  struct Found {
    Path* path = nullptr;     // One that starts at that offset,
    std::size_t to_walk = 0;  // or else how far it is to one, with no decision on the way.
  };

  ScanAhead(const Config& config, BlockGraph& graph) : config_(config), graph_(graph) {}

  // Scans about `most_bytes` from where `state` stands, and follows what it finds.
  void Make(const State& state, ByteSpan bytes, std::size_t most_bytes, const Spaces& spaces,
            PacketScanner& scanner, RunFollower& follower);

  // Passes over the paths that start before it.
  Found At(std::uint64_t offset);

  [[nodiscard]] bool exhausted() const { return next_ == count_; }
  void Clear() { next_ = count_ = size_ = 0; }

  // The bytes of the paths.
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  // The code runs on without a decision, up to an address or else to a branch that has a packet,
  // and then goes elsewhere.
  struct Hop {
    std::optional<std::uint64_t> until;
    std::uint64_t to = 0;
  };

  // What comes before a path.
  struct Lead {
    std::uint64_t from = 0;  // In the stream.
    std::uint64_t to = 0;
    std::vector<Hop> hops;
  };

  class Reader;

  void Replay(const Lead& lead, const Spaces& spaces, Path& path);
  void RunOn(const CodeSpace& space, std::optional<std::uint64_t> until, CodePoint& point);

  const Config& config_;
  BlockGraph& graph_;
  std::vector<Path> paths_;  // Both keep their memory, so only `count_` are in use.
  std::vector<Lead> leads_;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::size_t size_ = 0;
};

}  // namespace auxreel::pt

#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "decoder/pt/packet_scan.h"
#include "decoder/pt/run_cache.h"
#include "decoder/pt/state.h"

namespace auxreel::pt {

// A place in the code, with all that following it further depends on.
struct CodePoint {
  std::uint64_t ip = 0;
  ReturnStack returns;
};

// The way through the code that a scan's decisions give. It knows nothing of time or threads.
struct Path {
  enum class Status { kNotFollowed, kFollowed, kFailed };

  PacketScan scan;
  CodeSpace space;
  CodePoint start;
  bool continues = false;  // Its start is known only when the path before it has been followed.

  Status status = Status::kNotFollowed;
  CodePoint end;                     // Just after the last decision.
  std::uint32_t good_decisions = 0;  // If it failed: how many may be good. Fewer than all.
  std::vector<RunId> runs;
};

// Follows the code through scans, a run at a time. For the outcomes 1 1 1 0 and a TIP, with tables
// of two bits:
//
//   table    takes    run                                     next table
//   401000   1 1      mov, mov, call, dec, ret, jnz, call     401013, and pushes 40100f
//   401013   1        dec, ret                                from the stack
//   40100f   0, TIP   jnz not taken, jmp *%rcx                the TIP's
//
// A step must wait for its link, which is seldom in the nearest cache, before the next can begin.
// So up to eight paths take turns, each in a lane, and a lane's link is fetched while the others
// step. One misprediction would stall them all, so a step has no branch that depends on the trace:
// it assumes that a return is compressed, and what is rare is left to slower code.
// Owned by one worker.
class RunFollower {
 public:
  // Sets the start of a path that continues another.
  using Continuation = std::function<void(const Path& before, Path& next)>;

  RunFollower(const Config& config, BlockGraph& graph, RunCache& runs, bool has_avx2)
      : config_(config), graph_(graph), runs_(runs), has_avx2_(has_avx2) {}

  // Paths that continue one that failed are not followed.
  void Follow(std::span<Path> paths, const Continuation& continuation = {});

 private:
  static constexpr std::size_t kLanes = 8;

  // Between two looks at the lanes' stacks, which is also how often their links are sampled.
  static constexpr std::size_t kRounds = 128;

  // Two below the bottom, for a return too many, and one above the top.
  using Stack = std::array<TableId, ReturnStack::kCapacity + 3>;

  struct alignas(64) Lane {
    // By Link::Source: the next TIP, the link to take next and the stack's top. Each starts with a
    // TableId. With the link between them, GCC does not add to the other two in a vector, which is
    // slower.
    std::array<void*, 3> sources;
    std::uint64_t window;  // The next outcomes, from the highest bit.
    const std::uint8_t* bits;
    std::int32_t position;  // Of the next outcome.
    TableId table;
    Path* path;
    TableId* bottom;                   // The top of an empty stack.
    std::array<RunId, kRounds> taken;  // By round, on their way to the path.

    [[nodiscard]] Link* link() const { return static_cast<Link*>(sources[Link::kLink]); }
    [[nodiscard]] TableId* top() const { return static_cast<TableId*>(sources[Link::kStack]); }
    [[nodiscard]] Tip* tip() const { return static_cast<Tip*>(sources[Link::kTip]); }
    [[nodiscard]] std::ptrdiff_t depth() const { return top() - bottom; }
    [[nodiscard]] std::ptrdiff_t tips_left() const;
    [[nodiscard]] bool has_outcome() const;
    [[nodiscard]] bool arrived() const;

    void Refill();
    void Aim(Link* links, TableId next);
    bool Step(Link* links, std::size_t round, TableId* old_top, Tip* next_tip);
    bool Decide();
    TableId TakeTip();
    TableId Pop();
  };

  // Where the turns have ended.
  struct Turn {
    std::size_t round;
    Lane* stuck;  // Or null, at the end of a round.
  };

  Lane* TakeTurns(std::size_t rounds);
  template <std::size_t kActive>
  Turn StepLanes(std::size_t rounds);
  [[gnu::noinline]] bool Mend(Lane& lane, std::size_t round);
  TableId InheritedReturn(const Lane& lane);
  bool StepSlowly(Lane& lane);
  BlockId StepOneBlock(Lane& lane, BlockId id);
  void Start(Lane& lane, Path& path);
  void Finish(Lane& lane, bool arrived);
  [[nodiscard]] std::optional<std::uint32_t> FindDeferredReturn(const Path& path) const;

  const Config& config_;
  BlockGraph& graph_;
  RunCache& runs_;
  const bool has_avx2_;
  std::array<Lane, kLanes> lanes_{};
  std::size_t active_ = 0;
  std::array<Stack, kLanes> stacks_{};
};

}  // namespace auxreel::pt

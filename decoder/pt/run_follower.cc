#include "decoder/pt/run_follower.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "base/avx2.h"
#include "decoder/pt/deferred_tips.h"

namespace auxreel::pt {
namespace {

constexpr auto kDeepest = static_cast<std::ptrdiff_t>(ReturnStack::kCapacity);

constexpr std::size_t kReturnsAtOnce = 8;  // That are looked up when a path starts.

// The walker has the rules for endless loops.
constexpr unsigned kMostBlocksWithoutDecision = 1024;

}  // namespace

inline std::ptrdiff_t RunFollower::Lane::tips_left() const {
  return path->scan.tips.data() + path->scan.tip_count - tip();
}

// Before the next TIP.
inline bool RunFollower::Lane::has_outcome() const {
  return position < (tips_left() > 0 ? tip()->position : static_cast<int>(path->scan.outcomes));
}

inline bool RunFollower::Lane::arrived() const { return tips_left() == 0 && !has_outcome(); }

inline void RunFollower::Lane::Refill() {
  window = PacketScan::OutcomesFrom(bits, static_cast<std::uint32_t>(position));
}

inline void RunFollower::Lane::Aim(Link* links, TableId next) {
  Link* const link = links + next.IndexOf(window);
  __builtin_prefetch(link);
  sources[Link::kLink] = link;
  table = next;
}

// The hot loop's body. False, and nothing changes, if the link is empty or would use an outcome
// from past the next TIP.
inline bool RunFollower::Lane::Step(Link* links, std::size_t round, TableId* old_top,
                                    Tip* next_tip) {
  const Link& now = *link();
  const RunId run = now.run;
  const unsigned outcomes = now.outcomes;
  const std::int32_t reached = position + static_cast<std::int32_t>(outcomes);
  if (run.bits <= 0 || reached > next_tip->position) [[unlikely]] {
    return false;
  }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number, and may be negative.
  const std::ptrdiff_t depth_change = now.depth_change;
  const std::size_t tips = now.tips;
  const TableId next = *static_cast<const TableId*>(sources[now.source]);
  old_top[1] = now.return_site;
  next_tip->taken_at = static_cast<std::int16_t>(reached);
  sources[Link::kStack] = old_top + depth_change;
  sources[Link::kTip] = next_tip + tips;
  taken[round] = run;
  position = reached;
  window <<= outcomes;
  Aim(links, next);
  return true;
}

bool RunFollower::Lane::Decide() {
  return path->scan.IsTaken(static_cast<std::uint32_t>(position++));
}

TableId RunFollower::Lane::TakeTip() {
  Tip* const taken = tip();
  taken->taken_at = static_cast<std::int16_t>(position);
  sources[Link::kTip] = taken + 1;
  return taken->table;
}

TableId RunFollower::Lane::Pop() {
  const TableId popped = *top();
  if (depth() > 0) sources[Link::kStack] = top() - 1;
  return popped;
}

void RunFollower::Follow(std::span<Path> paths, const Continuation& continuation) {
  Path* const end = paths.data() + paths.size();
  Path* waiting = paths.data();
  const auto start_another = [&](Lane& lane) {
    waiting = std::find_if(waiting, end, [](const Path& path) { return !path.continues; });
    if (waiting == end) return false;
    Start(lane, *waiting++);
    return true;
  };
  for (active_ = 0; active_ < kLanes; ++active_) {
    lanes_[active_].bottom = &stacks_[active_][1];
    if (!start_another(lanes_[active_])) break;
  }

  while (active_ > 0) {
    // A step pushes one address at most, and a full stack is the walker's business.
    Lane& deepest = *std::ranges::max_element(std::span(lanes_).first(active_), {}, &Lane::depth);
    const auto room = static_cast<std::size_t>(kDeepest - deepest.depth());
    Lane* const stuck = room == 0 ? &deepest : TakeTurns(std::min(room, kRounds));
    if (stuck == nullptr) continue;
    const bool went_on = StepSlowly(*stuck);
    if (went_on && !stuck->arrived()) continue;

    Finish(*stuck, went_on);
    const Path& done = *stuck->path;
    Path* const next = stuck->path + 1;
    if (done.status == Path::Status::kFollowed && next != end && next->continues) {
      continuation(done, *next);
      Start(*stuck, *next);
    } else if (!start_another(*stuck)) {
      *stuck = lanes_[--active_];
    }
  }
}

// Returns early with a lane that cannot go on by its tables.
RunFollower::Lane* RunFollower::TakeTurns(std::size_t rounds) {
  // With the count known, each lane has its own code, and its fields are at fixed addresses.
  const auto step = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...> /*all*/) {
    Turn turn{};
    ((active_ == kIndex + 1
          ? void(turn = WithAvx2If(has_avx2_, [&] { return StepLanes<kIndex + 1>(rounds); }))
          : void()),
     ...);
    return turn;
  };
  const Turn end = step(std::make_index_sequence<kLanes>());
  for (const Lane& lane : std::span(lanes_).first(active_)) {
    const std::size_t steps = end.round + (end.stuck != nullptr && &lane < end.stuck ? 1 : 0);
    lane.path->runs.insert(lane.path->runs.end(), lane.taken.begin(), lane.taken.begin() + steps);
    if (end.stuck == nullptr) runs_.Sample(lane.table, *lane.link());
  }
  return end.stuck;
}

// The addresses that a step stores to are loaded a step early, for the reason in in_groups.h.
template <std::size_t kActive>
RunFollower::Turn RunFollower::StepLanes(std::size_t rounds) {
  // A window has 57 outcomes, and must still index a table after its last step.
  constexpr std::size_t kRoundsPerRefill = 4;
  static_assert((kRoundsPerRefill + 1) * TableId::kMaxWidth <= 57);
  Link* const links = runs_.links();
  TableId* top = lanes_[0].top();
  Tip* tip = lanes_[0].tip();
  for (std::size_t round = 0; round < rounds; ++round) {
    if (round % kRoundsPerRefill == 0) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kActive; ++i) lanes_[i].Refill();
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kActive; ++i) {
      Lane& lane = lanes_[i];
      const Lane& next = lanes_[(i + 1) % kActive];
      TableId* const own_top = kActive == 1 ? lane.top() : std::exchange(top, next.top());
      Tip* const own_tip = kActive == 1 ? lane.tip() : std::exchange(tip, next.tip());
      if (!lane.Step(links, round, own_top, own_tip) && !Mend(lane, round)) [[unlikely]] {
        return {round, &lane};
      }
    }
  }
  return {rounds, nullptr};
}

// Takes the common causes of a failed step: a table or a link that has not been looked up, and a
// return that has a TIP, as those do whose call came before the PSB.
bool RunFollower::Mend(Lane& lane, std::size_t round) {
  lane.Refill();
  if (lane.table == kNoTable) lane.Aim(runs_.links(), InheritedReturn(lane));
  if (lane.table == kNoTable || lane.arrived()) return false;
  const Link& link = *lane.link();
  if (link.run.bits == 0) runs_.Add(lane.path->space, lane.table, lane.window);
  if (lane.Step(runs_.links(), round, lane.top(), lane.tip())) return true;

  if (link.source != Link::kStack || lane.tips_left() == 0 ||
      lane.position + link.outcomes - 1 != lane.tip()->position) {
    return false;
  }
  lane.taken[round] = {std::abs(link.run.bits)};
  lane.position = lane.tip()->position;
  lane.Pop();
  lane.Refill();
  lane.Aim(runs_.links(), lane.TakeTip());
  return true;
}

// Of the return address that has just been popped, if that was not looked up at the start.
TableId RunFollower::InheritedReturn(const Lane& lane) {
  const Path& path = *lane.path;
  const std::vector<std::uint64_t>& inherited = path.start.returns.addresses;
  const auto depth = static_cast<std::size_t>(lane.depth());
  const bool is_one = depth < inherited.size() && lane.tips_left() >= 0 && !runs_.full();
  return is_one && config_.KeepsContext(path.start.ip, inherited[depth])
             ? runs_.TableAt(path.space.id, inherited[depth])
             : kNoTable;
}

// Goes a block at a time, past whatever the tables could not take, or to the end.
bool RunFollower::StepSlowly(Lane& lane) {
  if (lane.table == kNoTable) return false;
  BlockId block = runs_.BlockOf(lane.table);
  for (unsigned idle = 0; !lane.arrived();) {
    const Tip* const tip = lane.tip();
    const std::int32_t position = lane.position;
    block = StepOneBlock(lane, block);
    const bool decided = lane.tip() != tip || lane.position != position;
    idle = decided ? 0 : idle + 1;
    if (block == 0 || idle > kMostBlocksWithoutDecision) return false;
    const bool tip_is_near = position + static_cast<int>(TableId::kMaxWidth) >= tip->position;
    if (decided && (lane.tip() != tip || !tip_is_near)) break;
  }
  lane.Refill();
  lane.Aim(runs_.links(), runs_.TableOf(block));
  return lane.table != kNoTable;
}

// Returns the next block, or zero if this one is the walker's business.
BlockId RunFollower::StepOneBlock(Lane& lane, BlockId id) {
  const CodeSpace& space = lane.path->space;
  const Block block = graph_.Disassembled(space, id);
  const BlockEnd ending = block.shape.ending;
  const bool has_outcome = lane.has_outcome();
  const bool uses_outcome =
      ending == BlockEnd::kConditional || (ending == BlockEnd::kReturn && has_outcome);
  const bool uses_tip = ending > BlockEnd::kConditional && !uses_outcome;
  const bool pushes = block.pushes_return() && config_.return_compression;
  if ((uses_outcome && !has_outcome) || (uses_tip && lane.tips_left() == 0) ||
      (pushes && lane.depth() == kDeepest)) {
    return 0;
  }
  const bool taken = uses_outcome ? lane.Decide() : ending >= BlockEnd::kJump;
  const RunId run = runs_.builder().OneBlock(space, id, taken);
  if (run.bits == 0) return 0;
  lane.path->runs.push_back(run);

  if (pushes) {
    lane.sources[Link::kStack] = lane.top() + 1;
    *lane.top() = runs_.TableOf(graph_.Successor(id, block.next_address()));
    if (*lane.top() == kNoTable) return 0;
  }
  if (ending <= BlockEnd::kConditional) {
    return graph_.Successor(id, taken ? block.target_address() : block.next_address());
  }
  if (!uses_tip && lane.depth() == 0) return 0;
  TableId next = ending == BlockEnd::kReturn ? lane.Pop() : kNoTable;
  if (uses_tip) {
    next = lane.TakeTip();
  } else if (next == kNoTable) {
    next = InheritedReturn(lane);
  }
  return taken && next != kNoTable ? runs_.BlockOf(next) : 0;
}

void RunFollower::Start(Lane& lane, Path& path) {
  PacketScan& scan = path.scan;
  const std::uint32_t space = path.space.id;
  for (Tip& tip : std::span(scan.tips).first(scan.tip_count)) {
    tip.table = runs_.TableAt(space, tip.address);
  }
  // This stops the steps before the last outcome, since a run may go on past that.
  scan.tips[scan.tip_count] = {kNoTable,
                               static_cast<std::int16_t>(static_cast<int>(scan.outcomes) - 1)};

  // Few paths return far, so the outer return addresses are looked up only when they are reached.
  const std::vector<std::uint64_t>& returns = path.start.returns.addresses;
  TableId* const top = std::fill_n(lane.bottom, returns.size() + 1, kNoTable) - 1;
  for (std::size_t i = returns.size() - std::min(returns.size(), kReturnsAtOnce);
       i < returns.size(); ++i) {
    if (config_.KeepsContext(path.start.ip, returns[i]))
      lane.bottom[i + 1] = runs_.TableAt(space, returns[i]);
  }
  if (path.runs.capacity() > 8 * scan.decisions() + 1024) path.runs = std::vector<RunId>();
  path.runs.clear();
  lane.sources = {scan.tips.data(), nullptr, top};
  lane.bits = scan.bits.data();
  lane.position = 0;
  lane.path = &path;
  lane.Refill();
  lane.Aim(runs_.links(), runs_.TableAt(space, path.start.ip));
}

void RunFollower::Finish(Lane& lane, bool arrived) {
  Path& path = *lane.path;
  const std::uint32_t all = path.scan.decisions();
  std::optional<std::uint32_t> good;
  if (!arrived) {
    // The last decision may be to blame.
    const auto made =
        static_cast<std::uint32_t>(lane.position + (lane.tip() - path.scan.tips.data()));
    good = std::clamp(made, 1U, all) - 1;
  }
  if (!good) good = PlaceDeferredTips(path.scan);
  if (!good && !config_.return_compression) good = FindDeferredReturn(path);
  path.status = good ? Path::Status::kFailed : Path::Status::kFollowed;
  path.good_decisions = good.value_or(all);
  if (good) return;

  const auto address_of = [&](TableId table) { return graph_.AddressOf(runs_.BlockOf(table)); };
  path.end.ip = address_of(lane.table);
  std::vector<std::uint64_t>& returns = path.end.returns.addresses;
  returns = path.start.returns.addresses;
  returns.resize(static_cast<std::size_t>(lane.depth()));
  // Those that are not looked up lie under all that the path has pushed.
  for (std::size_t i = returns.size(); i > 0 && lane.bottom[i] != kNoTable; --i) {
    returns[i - 1] = address_of(lane.bottom[i]);
  }
}

// A return's TIP is never deferred (SDM, "Indirect Transfer Compression for Returns (RET)"), and
// without return compression the steps take it as any other. Returns the decisions before it.
std::optional<std::uint32_t> RunFollower::FindDeferredReturn(const Path& path) const {
  const auto tips = std::span(path.scan.tips).first(path.scan.tip_count);
  const auto is_deferred = [](const Tip& tip) { return tip.taken_at != tip.position; };
  if (std::ranges::none_of(tips, is_deferred)) return std::nullopt;
  const RunBook& book = *runs_.builder().book();
  std::uint32_t index = 0;
  for (const RunId id : path.runs) {
    const RunSummary& run = book[id];
    if (run.returns && is_deferred(tips[index])) {
      return static_cast<std::uint32_t>(tips[index].taken_at) + index;
    }
    index += run.returns || run.is_indirect ? 1 : 0;
  }
  return std::nullopt;
}

}  // namespace auxreel::pt

#include "decoder/pt/run_follower.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "base/avx2.h"
#include "decoder/pt/deferred_tips.h"

namespace auxreel::pt {
namespace {

// Between two looks at the lanes' room, which is also how often their links are sampled.
constexpr std::ptrdiff_t kRounds = 128;

constexpr auto kDeepest = static_cast<std::ptrdiff_t>(ReturnStack::kCapacity);

// The walker has the rules for endless loops.
constexpr unsigned kMostBlocksWithoutDecision = 1024;

}  // namespace

bool CodePoint::IsThatOf(const State& state) const {
  return ip == state.position.ip &&
         std::ranges::equal(returns, std::span(state.returns.addresses).first(state.returns.depth));
}

void CodePoint::TakeFrom(const State& state) {
  ip = state.position.ip;
  returns.assign(state.returns.addresses.begin(),
                 state.returns.addresses.begin() + state.returns.depth);
}

void CodePoint::GiveTo(State& state) const {
  state.position.ip = ip;
  state.returns.depth = returns.size();
  std::ranges::copy(returns, state.returns.addresses.begin());
}

inline std::ptrdiff_t RunFollower::Lane::tips_left() const {
  return path->scan.tips.data() + path->scan.tip_count - tip();
}

// Before the next TIP.
inline bool RunFollower::Lane::has_outcome() const {
  return position < (tips_left() > 0 ? tip()->position : static_cast<int>(path->scan.outcomes));
}

inline bool RunFollower::Lane::arrived() const { return tips_left() == 0 && !has_outcome(); }

inline void RunFollower::Lane::Aim(Link* links, TableId next) {
  Link* const link =
      links + next.IndexOf(PacketScan::OutcomesFrom(bits, static_cast<std::uint32_t>(position)));
  __builtin_prefetch(link);
  sources[Link::kLink] = link;
  table = next;
}

// The hot loop's body. False, and nothing changes, if the link is empty or would use an outcome
// from past the next TIP.
inline bool RunFollower::Lane::Step(Link* links) {
  const Link& taken = *link();
  Tip* const next_tip = tip();
  const RunId run = taken.run;
  const std::int32_t reached = position + taken.outcomes;
  if (run <= 0 || reached > next_tip->position) [[unlikely]] {
    return false;
  }
  const TableId next = *static_cast<const TableId*>(sources[taken.source]);
  TableId* const old_top = top();
  sources[Link::kStack] = old_top + taken.depth_change;
  sources[Link::kTip] = next_tip + taken.tips;
  old_top[1] = taken.return_site;
  next_tip->taken_at = static_cast<std::int16_t>(reached);
  *out++ = run;
  position = reached;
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

void RunFollower::Lane::MakeRoom(std::size_t runs) {
  std::vector<RunId>& room = path->run_room;
  const auto used = static_cast<std::size_t>(out - room.data());
  if (used + runs <= room.size()) return;
  room.resize(used + used / 2 + runs);
  out = room.data() + used;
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
    Lane* deepest = lanes_.data();
    for (Lane& lane : std::span(lanes_).first(active_)) {
      lane.MakeRoom(kRounds);
      if (lane.depth() > deepest->depth()) deepest = &lane;
    }
    const auto rounds = static_cast<std::size_t>(std::min(kRounds, kDeepest - deepest->depth()));
    Lane* const stuck =
        rounds == 0 ? deepest : WithAvx2If(has_avx2_, [&] { return TakeTurns(rounds); });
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
  Link* const links = runs_.links();
  Lane* const end = lanes_.data() + active_;
  for (; rounds > 0; --rounds) {
    Lane* lane = lanes_.data();
    do {
      if (!lane->Step(links) && !Mend(*lane)) [[unlikely]] {
        return lane;
      }
    } while (++lane != end);
  }
  for (const Lane& lane : std::span(lanes_.data(), end)) runs_.Sample(lane.table, *lane.link());
  return nullptr;
}

// Takes the two common causes of a failed step: a link that has not been worked out, and a return
// that has a TIP, as those do whose call came before the PSB.
bool RunFollower::Mend(Lane& lane) {
  if (lane.table == kNoTable || lane.arrived()) return false;
  const Link& link = *lane.link();
  if (link.run == 0) {
    runs_.Add(lane.path->space, lane.table,
              PacketScan::OutcomesFrom(lane.bits, static_cast<std::uint32_t>(lane.position)));
    if (lane.Step(runs_.links())) return true;
  }
  if (link.source != Link::kStack || lane.tips_left() == 0 ||
      lane.position + link.outcomes - 1 != lane.tip()->position) {
    return false;
  }
  *lane.out++ = std::abs(link.run);
  lane.position = lane.tip()->position;
  lane.Pop();
  lane.Aim(runs_.links(), lane.TakeTip());
  return true;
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
  if (run == 0) return 0;
  lane.MakeRoom(1);
  *lane.out++ = run;

  if (pushes) {
    lane.sources[Link::kStack] = lane.top() + 1;
    *lane.top() = runs_.TableOf(graph_.Successor(id, block.next_address()));
    if (*lane.top() == kNoTable) return 0;
  }
  if (ending <= BlockEnd::kConditional) {
    return graph_.Successor(id, taken ? block.target_address() : block.next_address());
  }
  const TableId caller = ending == BlockEnd::kReturn ? lane.Pop() : kNoTable;
  const TableId next = uses_tip ? lane.TakeTip() : caller;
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

  TableId* top = lane.bottom;
  *top = kNoTable;
  for (const std::uint64_t address : path.start.returns) {
    *++top =
        config_.KeepsContext(path.start.ip, address) ? runs_.TableAt(space, address) : kNoTable;
  }
  FitRoom(path.run_room, scan.decisions() / 4 + kRounds);
  lane.sources = {nullptr, top, scan.tips.data()};
  lane.out = path.run_room.data();
  lane.bits = scan.bits.data();
  lane.position = 0;
  lane.path = &path;
  lane.Aim(runs_.links(), runs_.TableAt(space, path.start.ip));
}

void RunFollower::Finish(Lane& lane, bool arrived) {
  Path& path = *lane.path;
  const std::uint32_t all = path.scan.decisions();
  path.run_count = static_cast<std::size_t>(lane.out - path.run_room.data());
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
  path.end.returns.resize(static_cast<std::size_t>(lane.depth()));
  for (std::size_t i = 0; i < path.end.returns.size(); ++i) {
    const TableId table = lane.bottom[i + 1];
    path.end.returns[i] = table == kNoTable ? path.start.returns[i] : address_of(table);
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
  for (const RunId id : path.runs()) {
    const RunSummary& run = book[id];
    if (run.returns && is_deferred(tips[index])) {
      return static_cast<std::uint32_t>(tips[index].taken_at) + index;
    }
    index += run.returns || run.is_indirect ? 1 : 0;
  }
  return std::nullopt;
}

}  // namespace auxreel::pt

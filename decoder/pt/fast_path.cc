#include "decoder/pt/fast_path.h"

#include <algorithm>
#include <utility>

#include "base/avx2.h"

namespace auxreel::pt {
namespace {

// With fewer instructions before a sample by time, a scan is not worth starting.
constexpr std::uint64_t kFewestInstructions = 64;
constexpr std::uint64_t kInstructionsPerByte = 16;

// What has cut a scan short is in the next packet with a decision, or the one after.
constexpr std::size_t kBytesToPassAFault = 4;

constexpr std::size_t kLeastAhead = 64;
constexpr std::size_t kMostInputs = 128;

// How many instructions can run before a sample by time, which is the walker's business.
std::uint64_t QuietAt(const Config& config, const State& state, Tsc now) {
  if (config.tick_period == 0) return UINT64_MAX;
  return state.period.Quiet(config, now.ticks + (state.retired - state.retired_at_clock));
}

bool StartsAt(const Path& path, const CodeSpace& space, const State& state) {
  return path.status != Path::Status::kNotFollowed && path.space.id == space.id &&
         path.start.ip == state.position.ip && path.start.returns == state.returns;
}

}  // namespace

FastPath::FastPath(const Config& config, BlockGraph& graph, std::size_t cache_bytes)
    : config_(config),
      graph_(graph),
      has_avx2_(config.engine == Engine::kFastest && CpuHasAvx2()),
      runs_(config, graph, cache_bytes),
      scanner_(config, has_avx2_),
      follower_(config, graph, runs_, has_avx2_),
      times_(config, has_avx2_),
      writer_(config, graph, times_, has_avx2_) {}

std::size_t FastPath::Advance(const Input& input, const Limits& limits, State& state,
                              Reporter& reporter, Decoded& out) {
  Call call{input, state, reporter, out, reporter.context_valid_until()};
  if (!Applies(state) || std::max(state.clock.now(), state.shown) >= call.until) return 1;
  const std::uint64_t quiet = QuietAt(config_, state, state.clock.now());
  if (quiet < kFewestInstructions) return 1;
  // Both time and instructions bring the end of a time period nearer.
  if (config_.tick_period != 0) {
    call.until = std::min(call.until, Tsc{state.clock.now().ticks + quiet / 2});
  }
  if (runs_.full()) Forget();

  Ahead& ahead = AheadOf(limits.input_id);
  ScanAhead::Found found = ahead.paths.At(state.offset);
  if (found.path == nullptr && ahead.paths.exhausted()) {
    LookAhead(call, limits, ahead);
    found = ahead.paths.At(state.offset);
  }
  if (found.to_walk != 0) return found.to_walk;

  Path* const path = found.path;
  const std::uint64_t ip = state.position.ip;
  if (path == nullptr || path->scan.last_ip_before != state.position.last_ip ||
      IsKernelAddress(path->scan.ip ^ ip)) {
    const std::size_t room = limits.weight - out.weight();
    return ScanAndTake(call, std::min({scan_limit_, room, quiet / kInstructionsPerByte}),
                       UINT32_MAX);
  }
  const bool guessed_right = StartsAt(*path, reporter.SpaceAt(ip), state);
  if (const auto fewer = Take(call, *path)) return ScanAndTake(call, path->scan.size, *fewer);
  if (guessed_right) ahead.used += path->scan.size;
  return 0;
}

bool FastPath::Applies(const State& state) const {
  const Position& at = state.position;
  const bool wants_little = config_.engine != Engine::kWalker && config_.has_branches &&
                            config_.quick == 0 && !config_.log;
  return wants_little && at.phase == Position::Phase::kFollowing && at.tracing &&
         at.outcomes.count == 0 && at.parser.item_size == 0 && at.awaiting_fup == 0 &&
         at.slot == 0 && !at.in_guest && !at.next_in_guest && !at.next_mode &&
         !at.next_transaction && !at.in_transaction &&
         (at.interrupts_enabled || !at.tells_interrupts) &&
         state.shown_ratio == state.clock.ratio() &&
         (!config_.count_cycles || state.cycles.has_cyc() == config_.has_cyc) &&
         (config_.switch_address == 0 ||
          state.switches.phase != SwitchTracking::Phase::kNotTracing);
}

FastPath::Ahead& FastPath::AheadOf(std::uint64_t input_id) {
  auto found = std::ranges::find(aheads_, input_id, &Ahead::input_id);
  if (found == aheads_.end()) {
    found =
        std::ranges::find_if(aheads_, [](const Ahead& other) { return other.paths.exhausted(); });
    if (found == aheads_.end() && aheads_.size() < kMostInputs) {
      aheads_.push_back({input_id, ScanAhead(config_, graph_)});
    }
    if (found == aheads_.end()) --found;
    found->input_id = input_id;
    found->paths.Clear();
    found->used = 0;
  }
  aheads_.splice(aheads_.begin(), aheads_, found);
  return *found;
}

void FastPath::LookAhead(const Call& call, const Limits& limits, Ahead& ahead) {
  const std::size_t used = std::exchange(ahead.used, 0);
  if (used < ahead.paths.size() / 4) bytes_to_go_alone_ = 4 * ahead.paths.size();
  ahead.paths.Clear();
  const std::uint64_t offset = call.state.offset;
  const std::size_t most = std::min({limits.ahead, call.input.bytes.size(),
                                     limits.stop_offset - std::min(limits.stop_offset, offset)});
  if (most < kLeastAhead || bytes_to_go_alone_ != 0) return;
  ahead.paths.Make(call.state, call.input.bytes, most,
                   {call.reporter.SpaceAt(0), call.reporter.SpaceAt(UINT64_MAX)}, scanner_,
                   follower_);
}

// Scans less and less until it all goes through.
std::size_t FastPath::ScanAndTake(const Call& call, std::size_t most_bytes,
                                  std::uint32_t most_decisions) {
  const Position& at = call.state.position;
  const PacketScan& scan = alone_.scan;
  PacketScanner::Range range{call.input.bytes, at.ip, at.last_ip, most_bytes, most_decisions};
  for (;;) {
    scanner_.Scan(range, alone_.scan);
    alone_.status = Path::Status::kNotFollowed;
    if (scan.decisions() == 0) break;
    const auto fewer = Take(call, alone_);
    if (!fewer) break;
    range.most_bytes = scan.size;
    range.most_decisions = *fewer;
  }
  const bool whole = range.most_decisions == UINT32_MAX;
  bytes_to_go_alone_ -= std::min(bytes_to_go_alone_, scan.size + 1);
  if (whole && scan.decisions() == 0) return std::max<std::size_t>(scan.framed, 1);
  scan_limit_ = std::clamp(whole ? 2 * scan_limit_ : scan_limit_ / 2, PacketScan::kBlockBytes,
                           PacketScan::kMaxBytes);
  return whole ? 0 : kBytesToPassAFault;
}

// All or nothing. If it is nothing, it returns how many of the decisions may do.
std::optional<std::uint32_t> FastPath::Take(const Call& call, Path& path) {
  State& state = call.state;
  const PacketScan& scan = path.scan;
  const CodeSpace space = call.reporter.SpaceAt(state.position.ip);
  if (const auto reached = times_.Make(scan, state, call.input, call.until)) return reached;
  if (!StartsAt(path, space, state)) {
    const bool ticks_had_moved = scan.ticks_moved;
    path.space = space;
    path.start.ip = state.position.ip;
    path.start.returns = state.returns;
    path.continues = false;
    follower_.Follow({&path, 1});
    if (ticks_had_moved || scan.ticks_moved) times_.Make(scan, state, call.input, call.until);
  }
  if (path.status == Path::Status::kFailed) return path.good_decisions;

  const auto& book = runs_.builder().book();
  const std::uint64_t before_waiting = call.reporter.RetiredBeforeWaiting(times_.clock());
  const std::uint64_t most = std::min(QuietAt(config_, state, times_.clock().now()),
                                      before_waiting - std::min(before_waiting, state.retired));
  if (const auto within = writer_.Write(*book, path, most, state, call.out)) return within;

  state.position.ip = path.end.ip;
  std::swap(state.returns, path.end.returns);
  state.offset += scan.size;
  state.position.after_cyc = false;
  state.position.last_ip = scan.last_ip;
  state.clock = times_.clock();
  call.reporter.Settle();
  if (config_.counts) call.reporter.Count(space, book, path.runs);
  return std::nullopt;
}

void FastPath::Release(std::uint64_t input_id) {
  if (!aheads_.empty() && aheads_.front().input_id == input_id) aheads_.front().paths.Clear();
}

void FastPath::Forget() {
  runs_.Clear();
  writer_.Forget();
  for (Ahead& ahead : aheads_) ahead.paths.Clear();
}

}  // namespace auxreel::pt

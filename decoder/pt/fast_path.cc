#include "decoder/pt/fast_path.h"

#include <algorithm>

#include "base/avx2.h"

namespace auxreel::pt {
namespace {

// With fewer instructions before a sample, a scan is not worth starting.
constexpr std::uint64_t kFewestInstructions = 64;
constexpr std::uint64_t kInstructionsPerByte = 16;

std::uint64_t QuietAt(const Config& config, const State& state, Tsc now) {
  return state.period.Quiet(config, state.retired,
                            now.ticks + (state.retired - state.retired_at_clock));
}

}  // namespace

FastPath::FastPath(const Config& config, BlockGraph& graph, std::size_t cache_bytes)
    : config_(config),
      follower_(config, graph, cache_bytes, config.engine == Engine::kFastest && CpuHasAvx2()) {}

std::size_t FastPath::Advance(const Input& input, std::size_t room, State& state,
                              Reporter& reporter, Decoded& out) {
  Tsc until = reporter.context_valid_until();
  if (!Applies(state) || std::max(state.clock.now(), state.shown) >= until) return 1;
  const std::uint64_t quiet = QuietAt(config_, state, state.clock.now());
  if (quiet < kFewestInstructions) return 1;
  // Both time and instructions bring the end of a time period nearer.
  if (config_.tick_period != 0) until = std::min(until, Tsc{state.clock.now().ticks + quiet / 2});
  if (follower_.runs().full()) Forget();

  scan_.Scan(state, input, std::min({scan_limit_, room, quiet / kInstructionsPerByte}));
  const std::uint32_t scanned = scan_.decisions();
  if (scanned == 0) return std::max<std::size_t>(scan_.framed(), 1);
  while (scan_.decisions() > 0) {
    if (const auto reached = times_.Make(state, input, until)) {
      scan_.Cut(*reached);
      continue;
    }
    const std::uint64_t before_waiting = reporter.RetiredBeforeWaiting(times_.clock());
    const std::uint64_t instructions =
        std::min(QuietAt(config_, state, times_.clock().now()),
                 before_waiting - std::min(before_waiting, state.retired));
    if (Follow(instructions, state, reporter, out)) break;
    scan_.Cut(follower_.good_decisions());
  }
  const bool whole = scan_.decisions() == scanned;
  scan_limit_ = std::clamp(whole ? 2 * scan_limit_ : scan_limit_ / 2, PacketScan::kBlockBytes,
                           PacketScan::kMaxBytes);
  return whole ? 0 : 1;
}

bool FastPath::Applies(const State& state) const {
  const Position& at = state.position;
  const bool wants_little = config_.engine != Engine::kWalker && config_.has_branches &&
                            config_.quick == 0 && !config_.count_cycles && !config_.log &&
                            (config_.wanted_steps & step_kind::kBranch) == 0;
  return wants_little && at.phase == Position::Phase::kFollowing && at.tracing &&
         at.outcomes.count == 0 && at.parser.item_size == 0 && at.awaiting_fup == 0 &&
         at.slot == 0 && !at.in_guest && !at.next_in_guest && !at.next_mode &&
         !at.next_transaction && !at.in_transaction &&
         (at.interrupts_enabled || !at.tells_interrupts) &&
         state.shown_ratio == state.clock.ratio() &&
         (config_.switch_address == 0 ||
          state.switches.phase != SwitchTracking::Phase::kNotTracing);
}

// All or nothing.
bool FastPath::Follow(std::uint64_t instructions, State& state, Reporter& reporter, Decoded& out) {
  follower_.Start(state, reporter.SpaceAt(state.position.ip), instructions, out);
  std::uint64_t retired_at_clock = state.retired_at_clock;
  if (const auto told_after = times_.told_after()) {
    if (!follower_.GoTo(*told_after)) return false;
    retired_at_clock = state.retired + follower_.instructions();
  }
  if (!follower_.GoTo(scan_.decisions())) return false;
  follower_.Finish(state);

  state.offset += scan_.bytes();
  state.position.after_cyc = false;
  if (!scan_.tips().empty()) state.position.last_ip = scan_.tips().back().address;
  state.clock = times_.clock();
  state.retired_at_clock = retired_at_clock;
  reporter.Settle();
  return true;
}

}  // namespace auxreel::pt

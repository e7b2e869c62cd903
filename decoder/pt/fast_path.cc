#include "decoder/pt/fast_path.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace auxreel::pt {
namespace {

// Four TNTs and the longest TIP, or a CYC, can be read without a check.
constexpr std::size_t kReach = 16;

// So many branches are copied whether or not the run has them, which spares a mispredicted loop.
constexpr std::size_t kCopyWidth = 4;
static_assert(kCopyWidth * sizeof(Branch) <= RunCache::kSlack);

// How many of the four bytes, from the lowest, are short TNT packets.
unsigned CountShortTnts(std::uint32_t bytes) {
  const std::uint32_t above_three = ((bytes & 0x7c7c'7c7c) + 0x7f7f'7f7f) | bytes;
  const std::uint32_t odd = bytes << 7;
  const std::uint64_t others = (~above_three | odd) & 0x8080'8080;
  return static_cast<unsigned>(std::countr_zero(others | std::uint64_t{1} << 39)) / 8;
}

// The size of a TIP with an address, by its first byte. Zero for all other packets.
constexpr auto kTipSize = [] {
  std::array<std::uint8_t, 256> sizes{};
  for (unsigned form = 0; form < kIpSize.size(); ++form) {
    if (kIpSize[form] != 0)
      sizes[form << 5 | kTipOpcode] = static_cast<std::uint8_t>(1 + kIpSize[form]);
  }
  return sizes;
}();

struct PortableCopy {
  static void Stamp(Branch* to, const RunBranch* from, PerfTime time) {
    std::memcpy(static_cast<void*>(to), from, sizeof *from);
    to->time = time;
  }
};

struct Avx2Copy {
  static void Stamp(Branch* to, const RunBranch* from, PerfTime time) {
    using Words = std::uint64_t __attribute__((vector_size(32)));
    Words words;
    std::memcpy(&words, from, sizeof words);
    words = __builtin_shufflevector(words, Words{time.ns, time.ns, time.ns, time.ns}, 0, 1, 2, 7);
    std::memcpy(static_cast<void*>(to), &words, sizeof words);
  }
};

// The hot part of the State, as the variables of one function once everything is inlined.
template <typename Copy>
class Loop {
 public:
  Loop(const FastPath& path, const Input& input, std::size_t room)
      : path_(path),
        state_(path.state),
        input_(input),
        space_(path.reporter.SpaceAt(state_.position.ip)),
        until_(path.reporter.undisturbed_until()),
        at_(Start()),
        end_(at_ + input.bytes.size() - kReach),
        after_cyc_(state_.position.after_cyc ? at_ : nullptr),
        out_(path.out.Reserve(room + Run::kMaxBranches + kCopyWidth)),
        out_end_(out_ + room),
        top_(path.returns.blocks.data() + path.returns.depth),
        block_(path.graph.At(space_.id, state_.position.ip)),
        kernel_bit_(state_.position.ip >> 63),
        last_ip_(*state_.position.last_ip),
        retired_(state_.retired),
        retired_at_branch_(state_.retired_at_branch),
        retired_settled_(state_.retired),
        shown_(path.reporter.ToPerfTime(state_.shown)) {
    Refresh();
    OnTime();
  }

  void Go() {
    while (at_ < end_ && out_ < out_end_) {
      std::uint32_t bytes = Load<std::uint32_t>(at_);
      bytes = rest_ != 0 ? (bytes & ~0xffU) | rest_ : bytes;
      const unsigned tnts = CountShortTnts(bytes);
      const unsigned tip_size = kTipSize[at_[tnts]];
      if (tnts + tip_size == 0) {
        if (!TakeTime()) break;
        continue;
      }
      bytes &= static_cast<std::uint32_t>((std::uint64_t{1} << (8 * tnts)) - 1);
      const RunKey key = RunKey::Of(block_, bytes, tip_size != 0);
      const Run& run = runs_.Find(key);
      if (run.empty()) [[unlikely]] {
        path_.runs.Add(space_, key);
        Refresh();
      } else if (!Take(run, at_ + tnts, tip_size)) [[unlikely]] {
        break;
      }
    }
    Leave();
  }

 private:
  [[nodiscard]] const std::uint8_t* Start() const {
    return reinterpret_cast<const std::uint8_t*>(input_.bytes.data());
  }

  void Refresh() {
    runs_ = path_.runs.table();
    effects_ = path_.runs.effects();
    blocks_ = path_.graph.blocks();
    index_ = path_.graph.index();
  }

  // All or nothing.
  bool Take(const Run& run, const std::uint8_t* tip, unsigned tip_size) {
    const BlockId* bottom = path_.returns.blocks.data();
    if (retired_ + run.instructions > quiet_until_ ||
        top_ > bottom + ReturnStack::kCapacity - Run::kMaxDepth) [[unlikely]] {
      return false;
    }
    std::uint64_t target = 0;
    if (run.end == Run::End::kAtTip) {
      target = ExpandIp(*tip >> 5, Load<std::uint64_t>(tip + 1), last_ip_);
      // The walker adds a target that is new, and deals with those that are special.
      const BlockId block = index_.Find({target, space_.id}).id;
      if (block == 0 || target == path_.config.switch_address) [[unlikely]] {
        if (target >> 63 != kernel_bit_ || target == path_.config.switch_address) return false;
        path_.graph.At(space_.id, target);
        Refresh();
        return true;
      }
      block_ = block;
      last_ip_ = target;
      at_ += tip_size;
      top_ -= run.pops && top_ != bottom ? 1 : 0;
    } else if (run.end == Run::End::kAtBlock) {
      block_ = run.next;
    } else {
      if (run.end == Run::End::kRefused || top_ == bottom || blocks_[top_[-1]].space != space_.id)
          [[unlikely]] {
        return false;
      }
      block_ = *--top_;
      target = blocks_[block_].address;
    }
    at_ += run.bytes_used;
    rest_ = run.rest;

    const std::uint64_t* effects = effects_ + run.effects;
    std::memcpy(top_, effects, sizeof(RunCache::Pushes));
    top_ += run.pushes;
    Emit(run, reinterpret_cast<const RunBranch*>(effects + sizeof(RunCache::Pushes) / 8), target);
    return true;
  }

  void Emit(const Run& run, const RunBranch* branches, std::uint64_t last_target) {
    const std::size_t count = run.branches;
    std::size_t copied = 0;
    do {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < kCopyWidth; ++i) {
        Copy::Stamp(out_ + copied + i, branches + copied + i, next_shown_);
      }
      copied += kCopyWidth;
    } while (copied < count);

    // Where a patch does not apply, it lands on the unused branch after the last.
    out_[count - (run.last_is_open ? 1 : 0)].to = last_target;
    out_[0].instructions =
        run.first_instructions + static_cast<std::uint32_t>(retired_ - retired_at_branch_);
    out_[0].time = run.early_branches > 0 ? shown_ : next_shown_;
    if (run.early_branches > 1 && shown_ != next_shown_) [[unlikely]] {
      for (std::size_t i = 1; i < run.early_branches; ++i) out_[i].time = shown_;
    }
    shown_ = next_shown_;
    out_ += count;
    retired_ += run.instructions;
    retired_at_branch_ = count > 0 ? retired_ - run.instructions_after : retired_at_branch_;
  }

  // Takes a PAD, a CYC or an MTC. False at any other packet, or at a time that needs the walker.
  bool TakeTime() {
    const std::uint8_t first = at_[0];
    if (first == 0) {
      if (after_cyc_ == at_++) after_cyc_ = at_;
      return true;
    }
    Settle();
    bool told = false;
    if (IsOneByteCyc(first)) {
      told = state_.clock.OnCyc(first >> 3);
      after_cyc_ = at_ += 1;
    } else if (IsCyc(first) && (at_[1] & 1) == 0 && (at_[1] != 0x02 || at_[2] != 0xf3)) {
      told = state_.clock.OnCyc(static_cast<std::uint64_t>(first >> 3 | at_[1] >> 1 << 5));
      after_cyc_ = at_ += 2;
    } else if (first == kMtcOpcode && (after_cyc_ != at_ || !state_.clock.has_crystal())) {
      told = state_.clock.OnMtc(path_.config, at_[1], /*after_cyc=*/false);
      at_ += 2;
    } else if (first == kMtcOpcode &&
               Calibrate(path_, input_, static_cast<std::size_t>(at_ - Start()))) {
      told = true;
      at_ += 2;
    } else {
      return false;
    }
    if (told) state_.retired_at_clock = retired_;
    OnTime();
    return state_.clock.now() < until_;
  }

  [[gnu::noinline]] static bool Calibrate(const FastPath& path, const Input& input,
                                          std::size_t mtc) {
    Clock clock = path.state.clock;
    clock.OnMtc(path.config, static_cast<std::uint8_t>(input.bytes[mtc + 1]), /*after_cyc=*/true);
    const PacketParser parser = path.state.position.parser;
    if (!clock.Calibrate(path.config, parser, input.bytes.subspan(mtc + 2), input.ends_here)) {
      return false;
    }
    path.state.clock = clock;
    return true;
  }

  void OnTime() {
    const Tsc now = state_.clock.now();
    next_shown_ = path_.reporter.ToPerfTime(std::max(now, state_.shown));
    const std::uint64_t ticks = now.ticks + (retired_ - state_.retired_at_clock);
    quiet_until_ = retired_ + state_.period.Quiet(path_.config, retired_, ticks);
  }

  // Any run has made the clock's time hold. Writing that down can wait until the clock moves.
  void Settle() {
    if (retired_settled_ == retired_) return;
    retired_settled_ = retired_;
    state_.settled = state_.clock.now();
    state_.retired_at_settled = state_.retired_at_clock;
    if (path_.config.time) state_.shown = std::max(state_.shown, state_.settled);
  }

  void Leave() {
    Settle();
    Position& position = state_.position;
    position.after_cyc = after_cyc_ == at_ && rest_ == 0;
    if (rest_ != 0) {
      position.outcomes = Outcomes::FromShortTnt(static_cast<std::uint8_t>(rest_));
      position.outcomes_begun = true;
      ++at_;
    }
    position.ip = blocks_[block_].address;
    position.last_ip = last_ip_;
    state_.offset += static_cast<std::uint64_t>(at_ - Start());
    state_.retired = retired_;
    state_.retired_at_branch = retired_at_branch_;
    path_.returns.depth = static_cast<std::size_t>(top_ - path_.returns.blocks.data());
    path_.out.Commit(out_);
  }

  const FastPath& path_;
  State& state_;
  const Input& input_;
  const CodeSpace& space_;
  const Tsc until_;

  const std::uint8_t* at_;
  const std::uint8_t* const end_;
  const std::uint8_t* after_cyc_;
  std::uint32_t rest_ = 0;  // Stands in for the byte at `at_`, a TNT that is partly used.
  Branch* out_;
  Branch* const out_end_;
  BlockId* top_;

  BlockId block_;
  const std::uint64_t kernel_bit_;
  std::uint64_t last_ip_;
  std::uint64_t retired_;
  std::uint64_t retired_at_branch_;
  std::uint64_t retired_settled_;
  std::uint64_t quiet_until_ = 0;
  PerfTime shown_;
  PerfTime next_shown_;

  FlatTable<Run>::View runs_{};
  const std::uint64_t* effects_ = nullptr;
  const Block* blocks_ = nullptr;
  FlatTable<BlockGraph::IndexEntry>::View index_{};
};

[[gnu::flatten]] void GoPortable(const FastPath& path, const Input& input, std::size_t room) {
  Loop<PortableCopy>(path, input, room).Go();
}

[[gnu::flatten, gnu::target("avx2,bmi,bmi2")]] void GoAvx2(const FastPath& path, const Input& input,
                                                           std::size_t room) {
  Loop<Avx2Copy>(path, input, room).Go();
}

bool IsOrdinary(const Config& config, const State& state) {
  const Position& at = state.position;
  return at.phase == Position::Phase::kFollowing && at.tracing && at.last_ip &&
         at.outcomes.count == 0 && at.parser.item_size == 0 && at.awaiting_fup == 0 &&
         !at.next_mode && !at.next_transaction && !at.in_transaction &&
         (at.interrupts_enabled || !config.has_event_trace) &&
         state.shown_ratio == state.clock.ratio() &&
         (config.switch_address == 0 || state.switches.phase != SwitchTracking::Phase::kNotTracing);
}

}  // namespace

void FastPath::Advance(const Input& input, std::size_t room) const {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  if (input.bytes.size() <= kReach || !IsOrdinary(config, state) ||
      std::max(state.clock.now(), state.shown) >= reporter.undisturbed_until()) {
    return;
  }
  if (has_avx2 && config.engine == Engine::kFastest) {
    GoAvx2(*this, input, room);
  } else {
    GoPortable(*this, input, room);
  }
}

}  // namespace auxreel::pt

#include "decoder/pt/fast_path.h"

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace auxreel::pt {
namespace {

// Four TNTs and the longest TIP, or a CYC, can be read without a check.
constexpr std::size_t kReach = 16;

// A mask of the bytes, from the lowest, that are short TNT packets.
std::uint32_t MaskOfShortTnts(std::uint32_t bytes) {
  const std::uint32_t above_three = ((bytes & 0x7c7c'7c7c) + 0x7f7f'7f7f) | bytes;
  const std::uint32_t odd = bytes << 7;
  const std::uint64_t others = ((~above_three | odd) & 0x8080'8080) | std::uint64_t{0x80} << 32;
  return static_cast<std::uint32_t>((others ^ (others - 1)) >> 8);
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

// Turns offsets from a run's address into addresses.
struct PortableCopy {
  static void Stamp(Branch* to, const RunBranch* from, std::uint64_t base, PerfTime time) {
    *to = {base + static_cast<std::uint64_t>(from->from),
           base + static_cast<std::uint64_t>(from->to),
           from->flags,
           from->length,
           from->instructions,
           time};
  }
  static void Push(std::uint64_t* top, const Run& run) {
    for (std::size_t i = 0; i < Run::kMaxPushes; ++i)
      top[i] = run.key.address + static_cast<std::uint64_t>(run.pushes[i]);
  }
};

struct Avx2Copy {
  [[gnu::target("avx2")]] static void Stamp(Branch* to, const RunBranch* from, std::uint64_t base,
                                            PerfTime time) {
    const __m128i packed = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    auto* halves = reinterpret_cast<__m128i*>(to);
    _mm_storeu_si128(halves, _mm_add_epi64(_mm_cvtepi32_epi64(packed),
                                           _mm_set1_epi64x(static_cast<std::int64_t>(base))));
    _mm_storeu_si128(halves + 1, _mm_unpackhi_epi64(
                                     packed, _mm_set1_epi64x(static_cast<std::int64_t>(time.ns))));
  }
  [[gnu::target("avx2")]] static void Push(std::uint64_t* top, const Run& run) {
    const __m128i offsets = _mm_loadu_si128(reinterpret_cast<const __m128i*>(run.pushes.data()));
    const __m256i base = _mm256_set1_epi64x(static_cast<std::int64_t>(run.key.address));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(top),
                        _mm256_add_epi64(_mm256_cvtepi32_epi64(offsets), base));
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
        out_(path.out.Reserve(room + Run::kMaxBranches + Run::kGroup)),
        out_end_(out_ + room),
        top_(state_.returns.addresses.data() + state_.returns.depth),
        ip_(state_.position.ip),
        last_ip_(state_.position.last_ip),
        retired_(state_.retired),
        retired_at_branch_(state_.retired_at_branch),
        retired_settled_(state_.retired),
        shown_(path.reporter.ToPerfTime(state_.shown)) {
    OnTime();
  }

  void Go() {
    while (at_ < end_ && out_ < out_end_) {
      std::uint32_t bytes = Load<std::uint32_t>(at_);
      bytes = rest_ != 0 ? (bytes & ~0xffU) | rest_ : bytes;
      const std::uint32_t mask = MaskOfShortTnts(bytes);
      bytes &= mask;
      const std::size_t slot = runs_.SlotOf(space_id_, ip_, bytes);
      const Run& run = runs_.slots[slot];
      const std::uint8_t* tip = at_ + std::countr_one(mask) / 8;
      const unsigned tip_size = kTipSize[*tip];
      if ((mask | tip_size) == 0) {
        if (!TakeTime()) break;
        continue;
      }
      const RunKey key = RunKey::Of(space_id_, ip_, bytes, tip_size != 0);
      if (run.key != key) [[unlikely]]
        path_.runs.Add(space_, key);
      Forecast(slot);
      if (!Take(run, tip, tip_size)) [[unlikely]]
        break;
    }
    Leave();
  }

 private:
  [[nodiscard]] const std::uint8_t* Start() const {
    return reinterpret_cast<const std::uint8_t*>(input_.bytes.data());
  }

  // Large programs have more runs than the CPU's caches hold, and each key depends on the run
  // before it. But paths repeat, so what came a few runs later last time is worth fetching now.
  void Forecast(std::size_t slot) {
    __builtin_prefetch(&runs_.slots[runs_.slots[slot].forecast]);
    runs_.slots[recent_[0]].forecast = static_cast<std::uint32_t>(slot);
#pragma GCC unroll 4
    for (std::size_t i = 1; i < recent_.size(); ++i) recent_[i - 1] = recent_[i];
    recent_.back() = slot;
  }

  // All or nothing.
  bool Take(const Run& run, const std::uint8_t* tip, unsigned tip_size) {
    const std::uint64_t* bottom = state_.returns.addresses.data();
    if (retired_ + run.instructions > quiet_until_ ||
        top_ > bottom + ReturnStack::kCapacity - Run::kMaxDepth) [[unlikely]] {
      return false;
    }
    if (run.end == Run::End::kAtTip) {
      const std::uint64_t target = ExpandIp(*tip >> 5, Load<std::uint64_t>(tip + 1), last_ip_);
      if (!IsOrdinary(target)) [[unlikely]]
        return false;
      ip_ = last_ip_ = target;
      at_ += tip_size;
      top_ -= run.pops & (top_ != bottom);
    } else {
      const bool returns = run.end == Run::End::kAtReturn;
      if (run.end == Run::End::kRefused || top_ - returns < bottom) [[unlikely]]
        return false;
      const std::uint64_t target = *(returns ? top_ - 1 : &run.next);
      if (!IsOrdinary(target)) [[unlikely]]
        return false;
      ip_ = target;
      top_ -= returns;
    }
    at_ += run.bytes_used;
    rest_ = run.rest;
    Copy::Push(top_, run);
    top_ += run.push_count;
    Emit(run);
    return true;
  }

  // Whether a branch there changes neither the code space nor the thread.
  [[nodiscard]] bool IsOrdinary(std::uint64_t target) const {
    return !IsKernelAddress(target ^ ip_) && target != switch_address_;
  }

  void Emit(const Run& run) {
    // Whole groups are copied, wanted or not, which spares most mispredicted loops.
    const std::size_t count = run.branch_count;
    const std::uint64_t base = run.key.address;
    const RunBranch* const branches = run.branches;
    std::size_t copied = 0;
    do {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Run::kGroup; ++i) {
        Copy::Stamp(out_ + copied + i, branches + copied + i, base, next_shown_);
      }
      copied += Run::kGroup;
    } while (copied < count);

    // Where a patch does not apply, it lands on the unused branch after the last.
    out_[run.open_branch].to = ip_;
    out_[0].instructions =
        branches[0].instructions + static_cast<std::uint32_t>(retired_ - retired_at_branch_);
    if ((run.early_branches != 0) & (shown_ != next_shown_)) [[unlikely]] {
      for (std::size_t i = 0; i < run.early_branches; ++i) out_[i].time = shown_;
    }
    shown_ = next_shown_;
    out_ += count;
    retired_ += run.instructions;
    const std::uint64_t if_any = -static_cast<std::uint64_t>(count > 0);
    retired_at_branch_ += (retired_ - run.instructions_after - retired_at_branch_) & if_any;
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
    quiet_until_ = std::min(retired_ + state_.period.Quiet(path_.config, retired_, ticks),
                            path_.reporter.RetiredBeforeWaiting());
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
    position.ip = ip_;
    position.last_ip = last_ip_;
    state_.offset += static_cast<std::uint64_t>(at_ - Start());
    state_.retired = retired_;
    state_.retired_at_branch = retired_at_branch_;
    state_.returns.depth = static_cast<std::size_t>(top_ - state_.returns.addresses.data());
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
  std::uint64_t* top_;

  std::uint64_t ip_;
  std::uint64_t last_ip_;
  std::uint64_t retired_;
  std::uint64_t retired_at_branch_;
  std::uint64_t retired_settled_;
  std::uint64_t quiet_until_ = 0;
  PerfTime shown_;
  PerfTime next_shown_;

  std::array<std::size_t, 3> recent_{};  // Slots, oldest first.
  const RunCache::Table runs_ = path_.runs.table();
  const std::uint32_t space_id_ = space_.id;
  const std::uint64_t switch_address_ = path_.config.switch_address;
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
  return at.phase == Position::Phase::kFollowing && at.tracing && at.outcomes.count == 0 &&
         at.parser.item_size == 0 && at.awaiting_fup == 0 && !at.next_mode &&
         !at.next_transaction && !at.in_transaction &&
         (at.interrupts_enabled || !at.tells_interrupts) &&
         state.shown_ratio == state.clock.ratio() &&
         (config.switch_address == 0 || state.switches.phase != SwitchTracking::Phase::kNotTracing);
}

}  // namespace

void FastPath::Advance(const Input& input, std::size_t room) const {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  if (input.bytes.size() <= kReach || !IsOrdinary(config, state) ||
      std::max(state.clock.now(), state.shown) >= reporter.undisturbed_until() ||
      state.retired > reporter.RetiredBeforeWaiting()) {
    return;
  }
  if (has_avx2 && config.engine == Engine::kFastest) {
    GoAvx2(*this, input, room);
  } else {
    GoPortable(*this, input, room);
  }
}

}  // namespace auxreel::pt

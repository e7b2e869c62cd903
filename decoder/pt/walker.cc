#include "decoder/pt/walker.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace auxreel::pt {
namespace {

using enum PacketType;
using Phase = Position::Phase;

// The packets after the one that is being decided on, as far as anyone may read ahead.
class Lookahead {
 public:
  Lookahead(const PacketParser& parser, const Input& input, std::size_t skip)
      : parser_(parser),
        bytes_(input.bytes.subspan(skip)),
        complete_(input.ends_here || bytes_.size() >= kMaxLookahead) {
    bytes_ = bytes_.first(std::min(bytes_.size(), kMaxLookahead));
  }

  Packet Take() { return parser_.Take(bytes_); }

  // Whether kIncomplete is the last word, rather than a reason to wait.
  [[nodiscard]] bool complete() const { return complete_; }

 private:
  PacketParser parser_;
  ByteSpan bytes_;
  bool complete_;
};

bool IsTime(PacketType type) {
  return type == kTsc || type == kTma || type == kMtc || type == kCyc || type == kCbr;
}

bool IsStatus(PacketType type) {
  return IsTime(type) || type == kPad || type == kFup || type == kModeExec || type == kModeTsx ||
         type == kPip || type == kVmcs || type == kMnt;
}

}  // namespace

Walker::Progress Walker::Advance(const Input& input) {
  if (reporter_.MustWait(state_.clock)) return Progress::kNeedsRecords;
  if (at_.ptwrite_due) return TakeEmulatedPtwrite(input);
  if (at_.outcomes.count > 0 && !at_.tip_deferred) {
    flow_.FollowOutcomes();
    return Progress::kPacket;
  }
  if (at_.phase == Phase::kSeekingPsb) return SeekPsb(input);

  const Packet packet = at_.parser.Peek(input.bytes);
  if (packet.type == kIncomplete) return WaitForBytes(input);
  if (input.bytes[0] == std::byte{0}) {
    state_.offset += std::min(AsText(input.bytes).find_first_not_of('\0'), input.bytes.size());
    return Progress::kPacket;
  }
  // After a byte that starts no packet, any of the next could pass for outcomes or an address.
  if (packet.type == kBad || IsFromTheFuture(packet)) return SkipToNextPsb(packet);
  const bool tip_is_due = at_.tip_deferred || at_.phase == Phase::kInterrupted;
  if (packet.type == kPsb && !tip_is_due) return TakePsb(input);
  if (packet.type == kMtc && at_.after_cyc && state_.clock.has_crystal()) {
    return TakeAnchoringMtc(packet, input) ? Progress::kPacket : Progress::kNeedsBytes;
  }
  if (packet.type == kFup && at_.phase == Phase::kOverflowed && config_.errata.apl12) {
    const auto stray = IsStrayFup(packet, input);
    if (!stray) return Progress::kNeedsBytes;
    if (*stray) {
      TakeIp(packet);
      Pass(packet);
      return Progress::kPacket;
    }
  }
  const bool is_ip = packet.type == kTip || packet.type == kTipDisable || packet.type == kTipEnable;
  const bool may_intervene =
      (IsStatus(packet.type) && packet.type != kFup) || packet.type == kOverflow;
  if (tip_is_due && !may_intervene && !(at_.tip_deferred ? packet.type == kTip : is_ip)) {
    flow_.Fail(TraceError::kMismatch);  // The packet is then read again, in search of an address.
    return Progress::kPacket;
  }
  const bool is_time = TakeTime(packet, /*in_psb=*/false);
  Pass(packet);
  if (!is_time || packet.type == kCbr) Dispatch(packet);
  return Progress::kPacket;
}

Walker::Progress Walker::SeekPsb(const Input& input) {
  const auto found = FindPsb(input.bytes);
  if (found == 0) return TakePsb(input);
  const std::size_t could_start_one =
      input.ends_here ? 0 : std::min(input.bytes.size(), kPsbSize - 1);
  const ByteSpan passed = input.bytes.first(found.value_or(input.bytes.size() - could_start_one));
  state_.offset += passed.size();
  // Padding alone is no trace.
  const auto counts = [&](std::byte byte) { return state_.skipped != 0 || byte != std::byte{0}; };
  state_.skipped += static_cast<std::uint64_t>(passed.end() - std::ranges::find_if(passed, counts));
  if (found) return Progress::kPacket;
  if (input.ends_here) ReportSkipped(state_.clock);
  return Progress::kNeedsBytes;
}

// Where no more will come, what is left of a packet or of its outcomes is lost.
Walker::Progress Walker::WaitForBytes(const Input& input) {
  if (!input.ends_here) return Progress::kNeedsBytes;
  flow_.CountUnfinishedBlock();
  reporter_.MarkInstructions();
  if (std::exchange(at_.outcomes, {}).count > 0) ++state_.skipped;  // At least their TNT.
  state_.offset += input.bytes.size();
  state_.skipped += input.bytes.size();
  ReportSkipped(state_.clock);
  return Progress::kNeedsBytes;
}

void Walker::ReportSkipped(const Clock& clock) {
  const std::uint64_t bytes = std::exchange(state_.skipped, 0);
  if (bytes == 0 || state_.search == PsbSearch::kIntended) return;
  reporter_.ReportSkip(bytes, state_.search == PsbSearch::kUnannounced, clock);
}

// The packets up to PSBEND only give status, and neither the last IP nor the return stack outlasts
// a PSB (SDM, "Decoder Synchronization (PSB+)").
Walker::Progress Walker::TakePsb(const Input& input) {
  Lookahead ahead(PacketParser{0, at_.parser.cyc_may_be_cut, at_.parser.tma_may_be_junk}, input,
                  kPsbSize);
  std::optional<std::uint64_t> address;
  Clock clock = state_.clock;
  Packet packet = ahead.Take();
  for (; IsStatus(packet.type); packet = ahead.Take()) {
    if (IsFromTheFuture(packet)) return SkipToNextPsb({.type = kPsb, .size = kPsbSize});
    if (packet.type == kTsc) clock.OnTsc(packet.payload, false, context_.reference);
    if (packet.type == kFup && packet.detail != 0) {
      address = OutOfSlot(ExpandIp(packet.detail, packet.payload, 0));
    }
  }
  if (packet.type == kIncomplete && !ahead.complete()) return Progress::kNeedsBytes;
  if (reporter_.MustWait(clock)) return Progress::kNeedsRecords;
  ReportSkipped(clock);
  state_.search = config_.quick == 2 ? PsbSearch::kIntended : PsbSearch::kAfterGap;

  // The calls on the way still belong to the old return stack, and their time is the old one.
  const bool walks =
      at_.phase == Phase::kFollowing && at_.tracing && config_.has_branches && config_.quick == 0;
  const bool lost_the_way = walks && address && !flow_.ToAddress(*address);
  // It says that tracing is off, and no TIP.PGD has said where that happened.
  if (walks && !address && packet.type == kPsbEnd && HasRunSinceSync()) {
    flow_.Fail(TraceError::kMismatch);
  }
  reporter_.MarkInstructions();
  state_.retired_at_sync = state_.retired;
  at_.in_guest = at_.next_in_guest = false;
  Payloads payloads{.psb_offset = state_.offset};
  const std::uint64_t start = state_.offset;
  Pass({.type = kPsb, .size = kPsbSize});
  at_.last_ip = 0;
  at_.wants_whole_ip = at_.calls_unseen = false;
  state_.returns.addresses.clear();
  bool has_ip = false;
  for (;;) {
    const Input rest{input.bytes.subspan(state_.offset - start), input.ends_here};
    packet = at_.parser.Peek(rest.bytes);
    if (!IsStatus(packet.type) || state_.offset - start > kMaxLookahead) break;
    TakeStatus(packet, has_ip);
  }

  const Phase before = std::exchange(at_.phase, Phase::kFollowing);
  if (packet.type != kPsbEnd) {
    // Whatever cut it short is read next. An overflow speaks for itself, as does the trace's end.
    if (packet.type != kOverflow && packet.type != kIncomplete && packet.type != kBad) {
      flow_.Fail(TraceError::kMismatch);
    }
    return Progress::kPsb;
  }
  Pass(packet);
  if (!has_ip) SetTracing(false);
  std::uint32_t kinds = step_kind::kPsb;
  if (config_.quick != 0 && has_ip) kinds |= step_kind::kInstruction;
  Branch here = Here();
  here.from = has_ip && before != Phase::kSeekingIp ? at_.ip : 0;
  reporter_.Report(When::kAtPacket, kinds, here, &payloads);
  if (has_ip && (lost_the_way || before == Phase::kOverflowed)) ReportBegin();
  if (!has_ip && before == Phase::kSeekingIp) at_.phase = before;
  if (config_.quick == 2) at_.phase = Phase::kSeekingPsb;
  return Progress::kPsb;
}

void Walker::TakeStatus(const Packet& packet, bool& has_ip) {
  TakeTime(packet, /*in_psb=*/true);
  Pass(packet);
  if (packet.type == kModeTsx) SetTransaction(packet.payload);
  if (packet.type == kPip) at_.in_guest = at_.next_in_guest = IsNonRoot(packet);
  if (packet.type == kModeExec) {
    at_.next_mode = packet.payload;
    Branch unreported;
    SwitchMode(unreported);
  }
  if (packet.type == kFup) {
    // By erratum BDM70 a TIP.PGE may follow all the same, which then simply begins the trace.
    if (const auto ip = TakeIp(packet)) {
      at_.ip = *ip;
      at_.tracing = has_ip = true;
    }
  }
}

// The value is in the outcomes of 64 branches that follow the marker.
Walker::Progress Walker::TakeEmulatedPtwrite(const Input& input) {
  Payloads payloads{.ptwrite = at_.outcomes.bits};
  Lookahead ahead(at_.parser, input, 0);
  for (unsigned missing = 64 - at_.outcomes.count; missing > 0;) {
    const Packet packet = ahead.Take();
    if (packet.type == kIncomplete && !ahead.complete()) return Progress::kNeedsBytes;
    if (packet.type == kTnt) {
      const unsigned used = std::min<unsigned>(missing, packet.detail);
      payloads.ptwrite = payloads.ptwrite << used | packet.payload >> (packet.detail - used);
      missing -= used;
    } else if (!IsStatus(packet.type) && packet.type != kPsb && packet.type != kPsbEnd) {
      at_.ptwrite_due = false;
      reporter_.ReportFault(TraceError::kBadEmulatedPtwrite, at_.ip);
      return Progress::kPacket;
    }
  }
  at_.ptwrite_due = false;
  reporter_.Report(at_.outcomes_begun ? When::kAtPacket : When::kBeforePacket, step_kind::kPtwrite,
                   Here(), &payloads);
  return Progress::kPacket;
}

bool Walker::TakeTime(const Packet& packet, bool in_psb) {
  Clock& clock = state_.clock;
  CycleCounter& cycles = state_.cycles;
  bool told = false;
  switch (packet.type) {
    case kTsc:
      clock.OnTsc(packet.payload, at_.after_cyc, context_.reference);
      told = true;
      break;
    case kTma:
      if (at_.tracing && !in_psb) {
        cycles.Rebase(clock);
      } else {
        cycles.OnCrystal(config_, clock, at_.tracing);
      }
      clock.OnTma(config_, packet);
      break;
    case kMtc:
      told = clock.OnMtc(config_, static_cast<std::uint8_t>(packet.payload));
      if (told && at_.after_cyc) clock.AnchorCycles();  // In PSB+, with no reading ahead.
      if (told) cycles.OnCrystal(config_, clock, at_.tracing);
      break;
    case kCyc:
      // One that was not asked for is damage. Its time would depend on where a job began.
      told = (config_.has_cyc || config_.bare) && clock.OnCyc(packet.payload);
      cycles.OnCyc(packet.payload, at_.tracing);
      break;
    case kCbr:
      if (at_.tracing && clock.ratio() != (packet.payload & 0xff)) cycles.Rebase(clock);
      clock.OnCbr(config_, packet.payload);
      break;
    default:
      return false;
  }
  if (told) state_.retired_at_clock = state_.retired;
  return true;
}

bool Walker::TakeAnchoringMtc(const Packet& packet, const Input& input) {
  if (!state_.clock.OnAnchoringMtc(config_, static_cast<std::uint8_t>(packet.payload), at_.parser,
                                   input.bytes.subspan(packet.size), input.ends_here)) {
    return false;
  }
  state_.retired_at_clock = state_.retired;
  Pass(packet);
  return true;
}

// Erratum APL12: tracing was off after all, if it is next seen to be switched on, or to be off.
std::optional<bool> Walker::IsStrayFup(const Packet& fup, const Input& input) const {
  Lookahead ahead(at_.parser, input, fup.size);
  for (;;) {
    const PacketType type = ahead.Take().type;
    if (type == kIncomplete && !ahead.complete()) return std::nullopt;
    if (type == kFup || !(IsStatus(type) || type == kPsb)) {
      return type == kTipEnable || type == kPsbEnd;
    }
  }
}

// A guest's TSC can be far ahead of the host's. Live trace would wait for the records of that time.
bool Walker::IsFromTheFuture(const Packet& packet) const {
  constexpr std::uint64_t kSlackTicks = std::uint64_t{1} << 34;  // Some seconds.
  const Tsc drained = context_.reference;
  if (packet.type != kTsc || !context_.live || !config_.time || drained.ticks == 0) return false;
  Clock clock = state_.clock;
  clock.OnTsc(packet.payload, false, drained);
  return clock.last_tsc().ticks > drained.ticks + kSlackTicks;
}

Walker::Progress Walker::SkipToNextPsb(const Packet& packet) {
  flow_.Fail(TraceError::kBadPacket);
  at_.phase = Phase::kSeekingPsb;
  at_.tracing = at_.in_transaction = false;
  state_.clock.LoseCrystal();
  Pass(packet);
  return Progress::kPacket;
}

void Walker::Pass(const Packet& packet) {
  if (packet.type != kPad) {
    if (config_.log) reporter_.Log(fmt::format("{:#010x}: {}", state_.offset, Describe(packet)));
    at_.after_cyc = packet.type == kCyc;
  }
  at_.parser.Pass(packet);
  state_.offset += packet.size;
}

// Packets were dropped. A FUP or a TIP.PGE says where they resume (SDM, "Internal Buffer
// Overflow").
void Walker::OnOverflow() {
  state_.retired_at_clock = state_.retired_at_sync = state_.retired;
  flow_.Fail(TraceError::kOverflow);
  at_.phase = Phase::kOverflowed;
  at_.ip = 0;
  at_.tracing = at_.in_transaction = false;
}

}  // namespace auxreel::pt

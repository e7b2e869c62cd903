#include <utility>

#include "decoder/pt/walker.h"

namespace auxreel::pt {
namespace {

using enum PacketType;
using Phase = Position::Phase;

constexpr std::size_t kMaxEventData = 64;
constexpr std::size_t kMaxPebsItems = 512;

constexpr std::uint16_t kInterruptFlags =
    branch_flag::kBranch | branch_flag::kCall | branch_flag::kAsync | branch_flag::kInterrupt;

}  // namespace

void Walker::Dispatch(const Packet& packet) {
  switch (packet.type) {
    case kOverflow:
      return OnOverflow();
    case kModeExec:
      at_.next_mode = packet.payload;
      return;
    case kModeTsx:
      if (at_.tracing && at_.phase == Phase::kFollowing) {
        at_.next_transaction = packet.payload;
      } else {
        SetTransaction(packet.payload);
        // Only an abort's FUP has a TIP after it.
        at_.fup_only_locates |= at_.tracing && packet.payload != 2;
      }
      return;
    case kPip:
      at_.next_in_guest = IsNonRoot(packet);
      return;
    case kTraceStop:
      SetTracing(false);
      at_.in_transaction = false;
      state_.clock.LoseCrystal();
      return;
    case kPad:
    case kVmcs:
    case kMnt:
    case kPsbEnd:
      return;
    case kTnt:
    case kTip:
    case kTipEnable:
    case kTipDisable:
      if (at_.phase == Phase::kInterrupted) break;
      if (const auto payload = std::exchange(at_.next_transaction, std::nullopt)) {
        SetTransaction(*payload);  // The FUP that should have placed it is missing.
      }
      break;
    case kFup:
      break;
    default:
      if (at_.phase == Phase::kFollowing || at_.phase == Phase::kOverflowed) OnMarker(packet);
      if (at_.phase == Phase::kSeekingIp) at_.fup_only_locates |= packet.announces_fup;
      return;
  }
  if (at_.phase == Phase::kInterrupted) return FinishInterrupt(packet);
  if (at_.phase == Phase::kFollowing && ContradictsTracing(packet)) {
    flow_.Fail(TraceError::kMismatch);
  }
  if (at_.phase != Phase::kFollowing) {
    SeekIp(packet);
  } else if (config_.quick == 0) {
    Follow(packet);
  } else {
    FollowQuickly(packet);
  }
  // A mode holds from the next address on, also if we could not use that.
  if (at_.phase == Phase::kSeekingIp && packet.type != kTnt) {
    Branch unreported;
    SwitchMode(unreported);
  }
}

// Branches send packets only while tracing is on, and TIP.PGE only turns it on (SDM vol. 3C,
// "Packet Enable"). The FUP of a PSB+ or after an OVF may have said "on" too early: errata BDM70
// and APL12.
bool Walker::ContradictsTracing(const Packet& packet) const {
  if (!config_.has_branches || packet.type == kFup) return false;
  if (packet.type == kTipEnable) return at_.tracing && HasRunSinceSync();
  return !at_.tracing && (packet.type != kTnt || packet.detail != 0);
}

void Walker::Follow(const Packet& packet) {
  switch (packet.type) {
    case kTnt:
      at_.outcomes = {packet.payload, packet.detail};
      if (packet.detail != 0) flow_.FollowOutcomes();
      return;
    case kTip:
      return OnTip(packet);
    case kTipEnable:
      return OnEnable(packet);
    case kTipDisable:
      return OnDisable(packet);
    default:
      return OnFup(packet);
  }
}

// Without the code, only the addresses in the packets are known.
void Walker::FollowQuickly(const Packet& packet) {
  if (packet.type == kTnt) return;
  if (packet.type == kTipEnable) return OnEnable(packet);
  if (packet.type == kFup) return OnFup(packet);
  if (packet.type == kTipDisable) SetTracing(false);
  const auto ip = TakeIp(packet);
  if (!ip) return;
  at_.ip = *ip;
  if (packet.type == kTip) return ReportQuickInstruction();
  ReportBegin(branch_flag::kTraceEnd);
}

// After an overflow, the FUP or TIP.PGE that resumes the trace may be missing (erratum SKD010) or
// come after a stray TIP.PGD (APL11), so this serves there too.
void Walker::SeekIp(const Packet& packet) {
  if (packet.type == kTnt) return;
  const bool overflowed = at_.phase == Phase::kOverflowed;
  if (packet.type != kFup) SetTracing(packet.type != kTipDisable);
  const auto ip = TakeIp(packet);
  const bool only_locates = std::exchange(at_.fup_only_locates, false) && packet.type == kFup;
  if (!ip || (overflowed && packet.type == kTipDisable)) return;
  at_.ip = *ip;
  if (overflowed && only_locates) {
    Branch here = Here();
    const std::uint32_t kinds = TakeMarks(here);
    return reporter_.Report(When::kAtPacket, kinds, here, &state_.held);
  }
  at_.phase = Phase::kFollowing;
  if (!config_.has_branches) return;
  const bool interrupts = packet.type == kFup && !overflowed && !only_locates && !at_.next_mode;
  if (overflowed || interrupts) at_.tracing = true;
  ReportBegin(packet.type == kTipDisable ? branch_flag::kTraceEnd : 0);
  // The instruction at such a FUP does not run, and the next TIP is the interrupt's, not a
  // branch's.
  // Without code there, that TIP gives a gap as in perf, and nothing is made up.
  if (interrupts && flow_.HasCodeAt(at_.ip)) return Interrupt();
  if (config_.quick != 0) ReportQuickInstruction();
}

void Walker::OnTip(const Packet& packet) {
  const auto target = TakeIp(packet);
  if (!target) return flow_.Fail(TraceError::kMismatch);
  const bool early = std::exchange(at_.tip_deferred, false) && !at_.outcomes_begun;
  auto pending = flow_.ToIndirectBranch();
  if (!pending) return;
  pending->kinds |= SwitchMode(pending->branch);
  at_.ip = pending->branch.to = *target;
  reporter_.Report(early ? When::kBeforePacket : When::kAtPacket, pending->kinds, pending->branch);
}

void Walker::OnDisable(const Packet& packet) {
  auto pending = flow_.ToLastBranch(TakeIp(packet));
  if (!pending) return;
  SetTracing(false);
  pending->kinds |= SwitchMode(pending->branch);
  pending->branch.flags |= branch_flag::kTraceEnd;
  if (pending->branch.to != 0) at_.ip = pending->branch.to;
  reporter_.Report(When::kAtPacket, pending->kinds, pending->branch);
}

void Walker::OnEnable(const Packet& packet) {
  SetTracing(true);
  const auto ip = TakeIp(packet);
  if (!ip) return;
  at_.ip = *ip;
  ReportBegin();
  if (config_.quick != 0) ReportQuickInstruction();
}

// A FUP is the source of an asynchronous branch, unless an earlier packet has claimed it (SDM,
// "Flow Update (FUP) Packet").
void Walker::OnFup(const Packet& packet) {
  const auto ip = TakeIp(packet);
  if (!ip) return;
  const bool aborts = at_.next_transaction.value_or(0) == 2;
  const bool interrupts =
      config_.has_branches && at_.tracing &&
      (aborts || !(at_.fup_only_locates || at_.next_transaction || at_.next_mode));
  const bool walks = config_.has_branches && at_.tracing && config_.quick == 0;
  if (!walks || (aborts && config_.errata.bdm64 && !flow_.CanReach(*ip))) {
    at_.ip = *ip;
  } else if (!flow_.ToAddress(*ip)) {
    return;
  }
  if (interrupts) return Interrupt();
  Branch here = Here();
  const std::uint32_t kinds = TakeMarks(here) | (config_.quick != 0 ? step_kind::kInstruction : 0);
  if (kinds != 0) reporter_.Report(When::kAtPacket, kinds, here, &state_.held);
}

void Walker::Interrupt() {
  at_.phase = Phase::kInterrupted;
  if (IsKernelAddress(at_.ip)) return;
  at_.trapped_at = at_.ip;
  at_.trapped_in = reporter_.thread_on_cpu();
}

void Walker::FinishInterrupt(const Packet& packet) {
  at_.phase = Phase::kFollowing;
  if (packet.type == kTipDisable && config_.errata.skd022 && config_.quick == 0 &&
      flow_.AtVmEntry()) {
    return OnDisable(packet);
  }
  Branch branch{.from = packet.type == kTipEnable ? 0 : at_.ip, .to = TakeIp(packet).value_or(0)};
  const bool aborts = at_.next_transaction.has_value();
  std::uint32_t kinds = step_kind::kBranch | SwitchMode(branch);
  kinds |= TakeMarks(branch);
  if (!aborts) {
    branch.flags |= branch.to != 0
                        ? kInterruptFlags
                        : branch_flag::kBranch | branch_flag::kAsync | branch_flag::kTraceEnd;
  }
  if (packet.type != kTip) {
    SetTracing(packet.type == kTipEnable);
    branch.flags |= at_.tracing ? branch_flag::kTraceBegin : branch_flag::kTraceEnd;
  }
  if (branch.to != 0) at_.ip = branch.to;
  if (config_.quick != 0) kinds |= step_kind::kInstruction;
  reporter_.Report(When::kAtPacket, kinds, branch, &state_.held);
  if (config_.quick != 0 && branch.to != 0) ReportQuickInstruction();
}

void Walker::OnMarker(const Packet& packet) {
  Payloads& held = state_.held;
  const auto id = static_cast<std::uint8_t>(packet.detail);
  switch (packet.type) {
    case kCbr:
      if (state_.clock.ratio() != state_.shown_ratio) ReportMarks(0);
      return;
    case kPtw:
      held.ptwrite = packet.payload;
      return Mark(step_kind::kPtwrite, packet.announces_fup);
    case kMwait:
      held.mwait = packet.payload;
      return Mark(step_kind::kMwait, true);
    case kPwre:
      held.pwre = packet.payload;
      return Mark(step_kind::kPwre, (at_.awaiting_fup & step_kind::kMwait) != 0);
    case kExstop:
      if (!packet.announces_fup && (at_.awaiting_fup & step_kind::kMwait) != 0) {
        // No FUP is coming for the MWAIT either.
        at_.fup_only_locates = false;
        return ReportMarks(std::exchange(at_.awaiting_fup, 0) | step_kind::kExstop);
      }
      return Mark(step_kind::kExstop, packet.announces_fup);
    case kPwrx:
      held.pwrx = packet.payload;
      return Mark(step_kind::kPwrx, false);
    case kBlockBegin:
      state_.block_type = static_cast<std::uint8_t>(packet.payload);
      return;
    case kBlockItem:
      if (held.pebs.size() < kMaxPebsItems) {
        held.pebs.push_back({state_.block_type, id, packet.payload});
      }
      return;
    case kBlockEnd:
      return Mark(step_kind::kPebs, packet.announces_fup);
    case kEvd:
      if (held.event_data.size() < kMaxEventData)
        held.event_data.push_back({0, id, packet.payload});
      return;
    case kCfe:
      held.event_type = id;
      held.event_vector = static_cast<std::uint8_t>(packet.payload);
      if (packet.announces_fup || !at_.tracing)
        return Mark(step_kind::kEvent, packet.announces_fup);
      at_.awaiting_fup |= step_kind::kEvent;  // It shares the FUP of the interrupt that it causes.
      return;
    case kTrig:
      at_.fup_only_locates |= packet.announces_fup;
      return;
    default:
      return;
  }
}

void Walker::Mark(std::uint32_t kind, bool at_next_fup) {
  if (!at_next_fup) return ReportMarks(kind);
  at_.awaiting_fup |= kind;
  at_.fup_only_locates = true;
}

// At the last known address. What is held for other kinds stays held.
void Walker::ReportMarks(std::uint32_t kinds) {
  Payloads payloads = state_.held;
  payloads.exact_ip = false;
  if ((kinds & step_kind::kPebs) != 0) state_.held.pebs.clear();
  if ((kinds & step_kind::kEvent) != 0) state_.held.event_data.clear();
  reporter_.Report(When::kAtPacket, kinds, Here(), &payloads);
}

// The kinds of all that was waiting for a FUP, which has now come.
std::uint32_t Walker::TakeMarks(Branch& branch) {
  std::uint32_t kinds = std::exchange(at_.awaiting_fup, 0);
  at_.fup_only_locates = false;
  state_.held.exact_ip = true;
  kinds |= SwitchMode(branch, /*even_unchanged=*/true);
  if (const auto payload = std::exchange(at_.next_transaction, std::nullopt)) {
    kinds |= step_kind::kTransaction;
    SetTransaction(*payload);
    branch.flags &= static_cast<std::uint16_t>(~branch_flag::kInTransaction);
    if (at_.in_transaction) branch.flags |= branch_flag::kInTransaction;
    if (*payload == 2) branch.flags |= branch_flag::kBranch | branch_flag::kAbort;
  }
  return kinds;
}

void Walker::ReportBegin(std::uint16_t flags) {
  Branch branch{
      .to = at_.ip,
      .flags = static_cast<std::uint16_t>(branch_flag::kBranch | branch_flag::kTraceBegin | flags)};
  const std::uint32_t kinds = step_kind::kBranch | SwitchMode(branch);
  reporter_.Report(When::kAtPacket, kinds, branch);
}

void Walker::ReportQuickInstruction() {
  reporter_.Report(When::kAtPacket, step_kind::kInstruction, Here());
}

// Applies a pending PIP and MODE.Exec. Returns kIflag if that is an event, and then flags the
// branch.
std::uint32_t Walker::SwitchMode(Branch& branch, bool even_unchanged) {
  at_.in_guest = at_.next_in_guest;
  const auto payload = std::exchange(at_.next_mode, std::nullopt);
  if (!payload) return 0;
  at_.mode = static_cast<ExecMode>(*payload & 3);
  const bool was_enabled = std::exchange(at_.interrupts_enabled, (*payload & 4) != 0);
  const bool toggles = was_enabled != at_.interrupts_enabled;
  at_.tells_interrupts |= config_.has_event_trace && at_.interrupts_enabled;
  if (!at_.tells_interrupts || !(toggles || even_unchanged)) return 0;
  if (!was_enabled) branch.flags |= branch_flag::kInterruptsDisabled;
  if (toggles) branch.flags |= branch_flag::kInterruptToggle;
  return step_kind::kIflag;
}

void Walker::SetTransaction(std::uint64_t payload) { at_.in_transaction = (payload & 1) != 0; }

void Walker::SetTracing(bool on) {
  at_.tracing = on;
  if (on) {
    state_.cycles.Rebase(state_.clock);
  } else {
    state_.period.OnTracingOff();
  }
}

std::optional<std::uint64_t> Walker::TakeIp(const Packet& packet) {
  if (packet.detail == 0) return std::nullopt;
  at_.last_ip = ExpandIp(packet.detail, packet.payload, at_.last_ip);
  if (at_.wants_whole_ip && !IsWholeIp(packet.detail) &&
      !(config_.resume_early && flow_.HasCodeAt(at_.last_ip))) {
    return std::nullopt;
  }
  at_.wants_whole_ip = false;
  const bool from_outside = packet.type == kTipEnable || IsKernelAddress(at_.ip);
  if (from_outside && !IsKernelAddress(at_.last_ip)) {
    if (packet.type == kTipEnable) reporter_.ArriveInUserSpace();
    EnterUserSpace(at_.last_ip);
  }
  return OutOfSlot(at_.last_ip);
}

void Walker::EnterUserSpace(std::uint64_t address) {
  const std::uint64_t trap = std::exchange(at_.trapped_at, 0);
  const bool same_thread = std::exchange(at_.trapped_in, {}) == reporter_.thread_on_cpu();
  if (same_thread && OutOfSlot(address) != address) return;
  const bool steps = trap != 0 && trap != address && same_thread && reporter_.IsUprobeSlot(address);
  at_.slot = steps ? address : 0;
  at_.slot_origin = steps ? trap : 0;
}

std::uint64_t Walker::OutOfSlot(std::uint64_t address) const {
  const bool in_slot = at_.slot != 0 && address - at_.slot <= kLongestInstruction;
  return in_slot ? at_.slot_origin + (address - at_.slot) : address;
}

Branch Walker::Here() const {
  return {.from = at_.ip,
          .flags = at_.in_transaction ? branch_flag::kInTransaction : std::uint16_t{0}};
}

}  // namespace auxreel::pt

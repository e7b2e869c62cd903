#include "tests/vm/virtual_pt/packets.h"

#include <bit>

#include "tests/vm/virtual_pt/cpuid.h"

namespace auxreel::virtual_pt {
namespace {

constexpr int kShortTntBits = 6;
constexpr int kLongTntBits = 47;
constexpr std::size_t kMostDeferredTips = 8;

constexpr pt_packet kCbr{.type = ppt_cbr, .payload{.cbr{kCoreBusRatio}}};

pt_packet Pip(std::uint64_t cr3) { return {.type = ppt_pip, .payload{.pip{.cr3 = cr3}}}; }

int CountOf(std::uint64_t outcomes) { return static_cast<int>(std::bit_width(outcomes)) - 1; }

}  // namespace

void Packets::Start() {
  last_ip_.reset();
  last_cyc_ = qemu::ReadTsc();
}

void Packets::Resume() {
  PutTsc(qemu::ReadTsc());
  Put(kCbr);
}

void Packets::Synchronize(std::optional<std::uint64_t> cr3, std::optional<Place> place) {
  if (outcomes_ != kNoOutcomes) PutPending();
  bytes_since_psb_ = 0;
  last_ip_.reset();
  Put({.type = ppt_psb});
  PutTsc(qemu::ReadTsc());
  if (cr3) Put(Pip(*cr3));
  Put(kCbr);
  if (place) {
    Put({.type = ppt_mode, .payload{.mode{.leaf = pt_mol_tsx}}});
    PutMode(*place);
    PutIp(ppt_fup, place->ip);
  }
  Put({.type = ppt_psbend});
}

void Packets::Outcome(bool taken) {
  outcomes_ = outcomes_ << 1 | (taken ? 1 : 0);
  if (CountOf(outcomes_) >= (settings_.long_tnts ? kLongTntBits : kShortTntBits)) PutPending();
}

// "Deferred TIPs": the TIP waits behind a TNT that is partly filled.
void Packets::IndirectBranch(std::uint64_t to) {
  const bool defer = settings_.deferred_tips && outcomes_ != kNoOutcomes;
  deferred_tips_.push_back(to);
  if (!defer || deferred_tips_.size() == kMostDeferredTips) PutPending();
}

void Packets::Transfer(Place to, std::optional<std::uint64_t> interrupted_ip) {
  PutPending();
  if (interrupted_ip) PutIp(ppt_fup, *interrupted_ip);
  if (to.in_64_bit_code != in_64_bit_code_) PutMode(to);
  PutIp(ppt_tip, to.ip);
}

void Packets::Enable(Place to) {
  PutPending();
  PutMode(to);
  PutIp(ppt_tip_pge, to.ip);
}

void Packets::Disable(std::optional<std::uint64_t> to,
                      std::optional<std::uint64_t> interrupted_ip) {
  PutPending();
  if (interrupted_ip) PutIp(ppt_fup, *interrupted_ip);
  if (to) return PutIp(ppt_tip_pgd, *to);
  Put({.type = ppt_tip_pgd, .payload{.ip{.ipc = pt_ipc_suppressed}}});
}

void Packets::TraceStop() { Put({.type = ppt_stop}); }

void Packets::Paging(std::uint64_t cr3) {
  PutPending();
  Put(Pip(cr3));
}

void Packets::Ptwrite(std::uint64_t ip, std::uint64_t payload, unsigned size) {
  PutPending();
  const bool with_fup = control_.fup_on_ptw() && control_.branches();
  Put({.type = ppt_ptw, .payload{.ptw{.payload = payload, .plc = size == 8, .ip = with_fup}}});
  if (with_fup) PutIp(ppt_fup, ip);
}

void Packets::BeginOverflow() { overflowing_ = true; }

void Packets::EndOverflow(std::optional<Place> place) {
  PutPending();  // Into the void.
  overflowing_ = false;
  last_ip_.reset();
  Put({.type = ppt_ovf});
  PutTsc(qemu::ReadTsc());
  if (place) PutIp(ppt_fup, place->ip);
}

void Packets::Put(const pt_packet& packet) {
  if (overflowing_) return;
  const ByteSpan bytes = encoder_.Encode(packet);
  bytes_since_psb_ += bytes.size();
  output_.Write(bytes);
}

// "IP Compression".
void Packets::PutIp(pt_packet_type type, std::uint64_t ip) {
  const std::uint64_t changed = last_ip_ ? ip ^ *last_ip_ : UINT64_MAX;
  pt_ip_compression form = pt_ipc_sext_48;
  if (changed >> 32 == 0) form = changed >> 16 == 0 ? pt_ipc_update_16 : pt_ipc_update_32;
  Put({.type = type, .payload{.ip{form, ip}}});
  last_ip_ = ip;
}

void Packets::PutMode(Place place) {
  in_64_bit_code_ = place.in_64_bit_code;
  const pt_packet_mode_exec mode{.csl = in_64_bit_code_, .csd = !in_64_bit_code_};
  Put({.type = ppt_mode, .payload{.mode{.leaf = pt_mol_exec, .bits{.exec = mode}}}});
}

void Packets::PutCyc(std::uint64_t now, std::uint64_t least) {
  if (!control_.cyc() || now < last_cyc_ + least) return;
  Put({.type = ppt_cyc, .payload{.cyc{now - last_cyc_}}});
  last_cyc_ = now;
}

void Packets::PutTsc(std::uint64_t now) {
  const std::uint64_t period = kTicksPerCrystalTick * control_.crystal_ticks_per_mtc();
  next_mtc_ = AlignUp(now + 1, period);
  if (!control_.tsc()) return;
  PutCyc(now, 1);
  Put({.type = ppt_tsc, .payload{.tsc{now}}});
  if (!control_.mtc()) return;
  Put({.type = ppt_tma,
       .payload{.tma{.ctc = static_cast<std::uint16_t>(now / kTicksPerCrystalTick),
                     .fc = static_cast<std::uint16_t>(now % kTicksPerCrystalTick)}}});
}

// Of the MTCs that are due only the last is sent. Where its eight bits may have wrapped, as while
// another CPU had its turn, a TSC is sent instead, as after a sleep.
void Packets::PutTime() {
  if (!control_.mtc() && !control_.cyc()) return;
  const std::uint64_t now = qemu::ReadTsc();
  if (control_.mtc() && now >= next_mtc_) {
    const std::uint64_t period = kTicksPerCrystalTick * control_.crystal_ticks_per_mtc();
    if (now - next_mtc_ >= 127 * period && control_.tsc()) {
      PutTsc(now);
    } else {
      const std::uint64_t count = now / period;
      PutCyc(count * period, 1);
      Put({.type = ppt_mtc, .payload{.mtc{static_cast<std::uint8_t>(count)}}});
      next_mtc_ = (count + 1) * period;
    }
  }
  PutCyc(now, control_.cycles_per_cyc());
}

// What must come ahead of any other packet.
void Packets::PutPending() {
  PutTime();
  if (const int count = CountOf(outcomes_); count > 0) {
    Put({.type = count > kShortTntBits ? ppt_tnt_64 : ppt_tnt_8,
         .payload{.tnt{static_cast<std::uint8_t>(count), outcomes_ - std::bit_floor(outcomes_)}}});
    outcomes_ = kNoOutcomes;
  }
  for (const std::uint64_t to : deferred_tips_) PutIp(ppt_tip, to);
  deferred_tips_.clear();
}

}  // namespace auxreel::virtual_pt

#include "kernel-iface/emulator/trace_unit.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernel-iface/emulator/machine.h"

namespace auxreel::emulator {
namespace {

namespace bits = auxreel::pt_config;

constexpr int kOutcomesInPacket = 6;

// The short TNT packet for up to six outcomes behind a leading 1.
const auto kTntPackets = [] {
  std::array<std::byte, 2 << kOutcomesInPacket> packets{};
  PacketEncoder encoder;
  for (std::size_t each = 2; each < packets.size(); ++each) packets[each] = encoder.Tnt(each)[0];
  return packets;
}();

// The first byte and the size of a TIP packet in each form. The address's low bytes follow.
const auto kTipPackets = [] {
  std::array<std::pair<std::byte, std::size_t>, pt_ipc_full + 1> packets{};
  PacketEncoder encoder;
  for (const auto form : {pt_ipc_update_16, pt_ipc_update_32, pt_ipc_sext_48, pt_ipc_full}) {
    const ByteSpan packet = encoder.Encode({.type = ppt_tip, .payload{.ip{form, 0}}});
    packets[form] = {packet[0], packet.size()};
  }
  return packets;
}();

std::uint64_t FieldAt(std::uint64_t config, int shift) { return (config >> shift) & 0xf; }

std::uint64_t MtcTicks(std::uint64_t config) {
  if ((config & bits::kMtc) == 0) return 0;
  return kTicksPerCrystalTick << FieldAt(config, bits::kMtcPeriodShift);
}

std::uint64_t CycThreshold(std::uint64_t config) {
  if ((config & bits::kCyc) == 0) return UINT64_MAX;
  const std::uint64_t setting = FieldAt(config, kCycThresholdShift);
  return setting == 0 ? 1 : std::uint64_t{1} << (setting - 1);
}

}  // namespace

TraceUnit::TraceUnit(std::uint64_t config)
    : tsc_((config & bits::kTsc) != 0),
      max_depth_((config & bits::kNoReturnCompression) == 0 ? kReturnStackDepth : 0),
      mtc_ticks_(MtcTicks(config)),
      cyc_threshold_(CycThreshold(config)),
      psb_bytes_(std::uint64_t{2048} << FieldAt(config, kPsbPeriodShift)),
      outcomes_limit_(std::uint64_t{1} << ((config & bits::kCyc) != 0 ? kOutcomesInPacket : 60)) {}

void TraceUnit::Enable(std::uint64_t ip, std::uint64_t tick) {
  if (written() == 0) {
    now_ = last_cyc_ = tick;
    WritePsb(0);
    WriteMode();
  } else {
    now_ = tick;  // A leap, further than MTC packets could tell.
    WriteTsc();
  }
  Address(ppt_tip_pge, ip);
}

void TraceUnit::Disable() {
  FlushOutcomes();
  WriteCycles();
  Write(encoder_.Disable());
}

void TraceUnit::Interrupt(std::uint64_t ip) {
  Address(ppt_fup, ip);
  Disable();
}

void TraceUnit::Return(std::uint64_t target) {
  if (Pop(target)) return Conditional(true);
  // perf pops its stack at such a return and libipt does not, so what is on it cannot be used.
  depth_ = 0;
  Indirect(target);
}

[[gnu::flatten]] void TraceUnit::Indirect(std::uint64_t target) {
  FlushOutcomes();
  WriteCycles();
  const auto [opcode, size] = kTipPackets[encoder_.Compress(target)];
  std::byte* packet = Room();
  packet[0] = opcode;
  Store(packet + 1, target);
  size_ += size;
}

Bytes TraceUnit::TakePackets() {
  buffer_.resize(size_);
  taken_ += std::exchange(size_, 0);
  return std::exchange(buffer_, {});
}

// Where the next kRoom bytes go.
std::byte* TraceUnit::Room() {
  if (size_ + kRoom > buffer_.size()) [[unlikely]] {
    buffer_.resize(2 * (size_ + kRoom));
  }
  return &buffer_[size_];
}

void TraceUnit::Write(ByteSpan bytes) {
  std::ranges::copy(bytes, Room());
  size_ += bytes.size();
}

void TraceUnit::Address(pt_packet_type type, std::uint64_t ip) {
  FlushOutcomes();
  WriteCycles();
  Write(encoder_.Address(type, ip));
}

void TraceUnit::WriteFullTnts() {
  constexpr std::uint64_t kFull = 1 << kOutcomesInPacket;
  if (outcomes_ < kFull) return;
  WriteCycles();
  int count = static_cast<int>(std::bit_width(outcomes_)) - 1;
  const std::uint64_t outcomes = outcomes_;
  std::byte* packet = Room();
  size_ += static_cast<std::size_t>(count / kOutcomesInPacket);
  while (count >= kOutcomesInPacket) {
    count -= kOutcomesInPacket;
    *packet++ = kTntPackets[kFull | (outcomes >> count) % kFull];
  }
  const std::uint64_t lead = std::uint64_t{1} << count;
  outcomes_ = lead | (outcomes & (lead - 1));
}

void TraceUnit::FlushOutcomes() {
  if (outcomes_ >= 1 << kOutcomesInPacket) WriteFullTnts();
  if (outcomes_ == PacketEncoder::kNoOutcomes) return;
  WriteCycles();
  *Room() = kTntPackets[std::exchange(outcomes_, PacketEncoder::kNoOutcomes)];
  ++size_;
}

void TraceUnit::WriteCycles() {
  if (now_ - last_cyc_ < cyc_threshold_) return;
  Write({.type = ppt_cyc, .payload{.cyc{now_ - last_cyc_}}});
  last_cyc_ = now_;
}

void TraceUnit::WriteTsc() {
  if (!tsc_) return;
  WriteCycles();
  Write({.type = ppt_tsc, .payload{.tsc{now_}}});
  last_stamp_ = now_;
  if (mtc_ticks_ == 0) return;
  Write({.type = ppt_tma,
         .payload{.tma{static_cast<std::uint16_t>(now_ / kTicksPerCrystalTick),
                       static_cast<std::uint16_t>(now_ % kTicksPerCrystalTick)}}});
  next_mtc_ = (now_ / mtc_ticks_ + 1) * mtc_ticks_;
}

void TraceUnit::WriteMtcsUntil(std::uint64_t tick) {
  WriteFullTnts();
  for (; next_mtc_ <= tick; next_mtc_ += mtc_ticks_) {
    now_ = last_stamp_ = next_mtc_;
    WriteCycles();
    Write({.type = ppt_mtc, .payload{.mtc{static_cast<std::uint8_t>(now_ / mtc_ticks_)}}});
  }
}

void TraceUnit::WriteMode() {
  Write({.type = ppt_mode, .payload{.mode{pt_mol_exec, {.exec = pt_set_exec_mode(ptem_64bit)}}}});
}

// `ip` is zero while tracing is off.
void TraceUnit::WritePsb(std::uint64_t ip) {
  FlushOutcomes();
  next_psb_ = written() + psb_bytes_;
  depth_ = 0;
  encoder_.ForgetLastIp();
  Write({.type = ppt_psb});
  WriteTsc();
  Write({.type = ppt_cbr, .payload{.cbr{kBusRatio}}});
  if (ip != 0) {
    WriteMode();
    Write(encoder_.Address(ppt_fup, ip));
  }
  Write({.type = ppt_psbend});
}

}  // namespace auxreel::emulator

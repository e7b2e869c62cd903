#pragma once

#include <array>
#include <cstdint>

#include "kernel-iface/emulator/packet_encoder.h"
#include "kernel-iface/emulator/plugin/ring_writer.h"

namespace auxreel::emulator {

// The PT hardware of one thread: told of branches and of time, it writes the packets. Owned by a
// ThreadTracer.
class TraceUnit {
 public:
  TraceUnit(std::uint64_t config, RingWriter& out);

  // Entering and leaving user space.
  void Enable(std::uint64_t ip, std::uint64_t tick);
  void Disable();
  void Interrupt(std::uint64_t ip);

  void Conditional(bool taken) {
    outcomes_ = outcomes_ << 1 | static_cast<unsigned>(taken);
    if (outcomes_ >= 1 << kOutcomesInPacket) FlushOutcomes();
  }
  void Indirect(std::uint64_t target) { Address(ppt_tip, target); }
  void Call(std::uint64_t return_address);
  void Return(std::uint64_t target);

  // Time passes while the thread runs.
  void RunUntil(std::uint64_t tick) {
    if (tick >= next_mtc_) WriteMtcsUntil(tick);
    now_ = tick;
  }

  // Time leaps, further than MTC packets could tell.
  void LeapTo(std::uint64_t tick);

  // The instruction at `ip` is next: a place for a PSB.
  void Reached(std::uint64_t ip) {
    if (out_.written() >= next_psb_) WritePsb(ip);
  }

  [[nodiscard]] std::uint64_t outcomes() const { return outcomes_; }

  // The time that a decoder has reached with the packets so far.
  [[nodiscard]] std::uint64_t last_stamp() const { return tsc_ ? last_stamp_ : now_; }

 private:
  static constexpr int kOutcomesInPacket = 6;

  void Write(const pt_packet& packet) { out_.Write(encoder_.Encode(packet)); }
  void Address(pt_packet_type type, std::uint64_t ip);
  void FlushOutcomes();
  void WriteCycles();
  void WriteTsc();
  void WriteMtcsUntil(std::uint64_t tick);
  void WriteMode();
  void WritePsb(std::uint64_t ip);

  const bool tsc_;
  const bool compress_returns_;
  const std::uint64_t mtc_ticks_;      // Zero: no MTC packets.
  const std::uint64_t cyc_threshold_;  // The fewest cycles that get a packet.
  const std::uint64_t psb_bytes_;

  RingWriter& out_;
  PacketEncoder encoder_;
  std::uint64_t outcomes_ = PacketEncoder::kNoOutcomes;

  std::array<std::uint64_t, 64> returns_{};  // A deeper call overwrites the oldest.
  std::size_t top_ = 0;
  std::size_t depth_ = 0;

  std::uint64_t now_ = 0;
  std::uint64_t last_stamp_ = 0;
  std::uint64_t last_cyc_ = 0;
  std::uint64_t next_mtc_ = UINT64_MAX;
  std::uint64_t next_psb_ = 0;
};

}  // namespace auxreel::emulator

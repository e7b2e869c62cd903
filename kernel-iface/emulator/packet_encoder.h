#pragma once

#include <intel-pt.h>

#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"
#include "base/check.h"

namespace auxreel::emulator {

// Makes packets with libipt, so that the emulator and our decoder cannot share a mistake. The bytes
// that a call returns are valid until the next one.
class PacketEncoder {
 public:
  static constexpr std::uint64_t kNoOutcomes = 1;

  PacketEncoder() {
    pt_config_init(&config_);
    config_.begin = buffer_.data();
    config_.end = buffer_.data() + buffer_.size();
    encoder_ = pt_alloc_encoder(&config_);
    AUXREEL_CHECK(encoder_ != nullptr);
  }
  PacketEncoder(const PacketEncoder&) = delete;
  PacketEncoder& operator=(const PacketEncoder&) = delete;
  ~PacketEncoder() { pt_free_encoder(encoder_); }

  ByteSpan Encode(const pt_packet& packet) {
    pt_enc_sync_set(encoder_, 0);
    const int size = pt_enc_next(encoder_, &packet);
    AUXREEL_CHECK(size > 0);
    return std::as_bytes(std::span(buffer_).first(static_cast<std::size_t>(size)));
  }

  // Up to six outcomes, oldest first, behind a leading 1.
  ByteSpan Tnt(std::uint64_t outcomes) {
    if (outcomes == kNoOutcomes) return {};
    const auto count = static_cast<std::uint8_t>(std::bit_width(outcomes) - 1);
    return Encode({.type = ppt_tnt_8, .payload{.tnt{count, outcomes - std::bit_floor(outcomes)}}});
  }

  // The form with as few bytes of `ip` as differ from the last address; all, after ForgetLastIp().
  pt_ip_compression Compress(std::uint64_t ip) {
    const std::uint64_t changed = knows_last_ip_ ? ip ^ last_ip_ : UINT64_MAX;
    pt_ip_compression form = ip >> 47 == 0 ? pt_ipc_sext_48 : pt_ipc_full;
    if (changed >> 32 == 0) form = changed >> 16 == 0 ? pt_ipc_update_16 : pt_ipc_update_32;
    last_ip_ = ip;
    knows_last_ip_ = true;
    return form;
  }

  ByteSpan Address(pt_packet_type type, std::uint64_t ip) {
    return Encode({.type = type, .payload{.ip{Compress(ip), ip}}});
  }

  ByteSpan Disable() { return Encode({.type = ppt_tip_pgd, .payload{.ip{pt_ipc_suppressed, 0}}}); }

  void ForgetLastIp() { knows_last_ip_ = false; }

 private:
  std::array<std::uint8_t, 32> buffer_{};
  struct pt_config config_;
  pt_encoder* encoder_;
  std::uint64_t last_ip_ = 0;
  bool knows_last_ip_ = false;
};

}  // namespace auxreel::emulator

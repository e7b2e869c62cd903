#pragma once

#include <array>
#include <cstdint>

#include "decoder/pt/packet.h"

namespace auxreel::pt {

// What a byte would start. Each class is a set of high halves with a set of low halves.
namespace byte_class {
enum : unsigned {
  kEven,
  kTiny,
  kShortTip,
  kLongerTip,
  kLongestTip,
  kMtcHeader,
  kShortCyc,
  kLongCyc
};

constexpr std::uint8_t Of(unsigned byte) {
  // A TIP with all eight bytes of its address is left out: Linux's addresses never need one.
  const unsigned ip_size = (byte & kIpOpcodeMask) == kTipOpcode ? kIpSize[byte >> 5] % 8 : 0;
  const auto in = [](unsigned which, bool is) { return (is ? 1U : 0U) << which; };
  return static_cast<std::uint8_t>(in(kEven, byte % 2 == 0) | in(kTiny, byte == 0 || byte == 2) |
                                   in(kShortTip, ip_size >= 2) | in(kLongerTip, ip_size >= 4) |
                                   in(kLongestTip, ip_size >= 6) |
                                   in(kMtcHeader, byte == kMtcOpcode) |
                                   in(kShortCyc, byte % 8 == 3) | in(kLongCyc, byte % 8 == 7));
}
}  // namespace byte_class

// For each class, and for zero, a bit for each of 64 bytes.
struct Classes {
  std::array<std::uint64_t, 8> in;
  std::uint64_t zeros;

  // The two packets of eight bytes, which their second byte tells.
  std::uint64_t long_tnts;
  std::uint64_t pips;
};

// Where the common packets start in 64 bytes, as a bit for each byte. Whether a byte starts a
// packet depends on all before it, so reading them in turn waits for a load at each. This reads all
// at once: it marks what each byte would start, then masks out the payloads.
//
//   bytes         3c   59   08   2d   16   10
//   would start   TNT  MTC  TNT  TIP  TNT  TNT
//   payloads                x         x    x
//   starts        TNT  MTC       TIP
struct Framing {
  std::uint64_t short_tnts;
  std::uint64_t long_tnts;
  std::uint64_t tips;
  std::uint64_t ticks;     // MTC and CYC.
  std::uint64_t others;    // Nothing is known from the first of these on.
  std::uint64_t payloads;  // The bytes that start no packet.

  // `inherited` marks the payload of a packet from before. The last two bytes are only looked at.
  static Framing Of(const Classes& classes, std::uint64_t inherited);
};

inline Framing Framing::Of(const Classes& classes, std::uint64_t inherited) {
  using namespace byte_class;  // NOLINT(google-build-using-namespace)
  const auto& in = classes.in;
  const std::uint64_t tnts = in[kEven] & ~in[kTiny];
  // By erratum SKD007, what looks like a CYC's second byte and another CYC may be an overflow.
  const std::uint64_t two_byte_ticks =
      in[kMtcHeader] | (in[kLongCyc] & in[kEven] >> 1 & ~(in[kShortCyc] >> 2));
  const std::uint64_t ticks = two_byte_ticks | in[kShortCyc];
  const std::uint64_t eights = classes.long_tnts | classes.pips;

  // Each round is right for at least one more packet, and few payloads look like a long packet.
  const auto improve = [&](std::uint64_t payloads) {
    const std::uint64_t pairs = ((in[kShortTip] | eights) & ~payloads) |
                                ((in[kLongerTip] | eights) & ~payloads) << 2 |
                                ((in[kLongestTip] | eights) & ~payloads) << 4;
    return inherited | ((two_byte_ticks & ~payloads) | pairs) << 1 | pairs << 2 |
           (eights & ~payloads) << 7;
  };
  // A round costs less than a mispredicted end of the loop.
  std::uint64_t before = improve(improve(inherited));
  std::uint64_t payloads = improve(before);
  while (payloads != before) payloads = improve(before = payloads);

  return {.short_tnts = tnts & ~payloads,
          .long_tnts = classes.long_tnts & ~payloads,
          .tips = in[kShortTip] & ~payloads,
          .ticks = ticks & ~payloads,
          .others = ~(tnts | in[kShortTip] | ticks | eights | classes.zeros | payloads),
          .payloads = payloads};
}

}  // namespace auxreel::pt

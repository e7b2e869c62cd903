// A CPU may hold a TIP back until the TNT that it interrupts is full (SDM, "Deferred TIPs"). The
// follower takes the next TIP wherever the code needs one, so this checks afterwards that it could.
//
//   branches   jnz  jmp *%rcx  jz  jnz
//   packets    TNT 1 0 1       MTC  TIP       the TIP has position 3, and is taken at 1
//
// The walker reads on to the TIP when it meets the jmp, and passes the MTC on the way. So that time
// holds after 1 decision and not after 3, and it was told while decision 2 was awaited. A TIP that
// is taken before the TNT's first outcome still has the old time, as in perf.
#pragma once

#include <cstdint>
#include <optional>

#include "decoder/pt/packet_scan.h"

namespace auxreel::pt {

// Moves the scan's ticks to match. If a TIP was taken before its own TNT began, it returns the
// decisions before that.
std::optional<std::uint32_t> PlaceDeferredTips(PacketScan& scan);

}  // namespace auxreel::pt

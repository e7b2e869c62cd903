#pragma once

#include <cstddef>
#include <span>

#include "proto/record/attr.h"

// Turns what a machine of the other byte order wrote into native order, in place. Text, stacks,
// trace and tracepoint payloads stay as they are. Lengths that overrun are left for the parser.
namespace auxreel {

void SwapAttr(Attr& attr);

// A kernel record whose header is native already. `attr` is its owner's, and native too.
void SwapRecordBody(const Attr& attr, std::span<std::byte> record);

// A feature section that we pass on unread. False if we do not know its layout.
[[nodiscard]] bool SwapFeature(unsigned bit, std::uint32_t cpus, std::span<std::byte> section);

}  // namespace auxreel

// Fits the rings and AUX areas into the memory that may be locked.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "kernel-iface/capture/plan.h"

namespace auxreel {

// Of each buffer of a recording, in bytes: 2^n pages.
struct BufferSizes {
  std::uint64_t ring = 0;
  std::uint64_t aux = 0;  // Zero: there is none.

  // The locked memory of `count` buffers, with their control pages.
  [[nodiscard]] std::uint64_t Total(std::size_t count) const;
};

// Rounds up the sizes that `spec` gives, and shrinks the others until `count` buffers fit in
// `lockable` bytes or are as small as is of any use.
Result<BufferSizes> ChooseBufferSizes(const CaptureSpec& spec, const Plan& plan, std::size_t count,
                                      std::uint64_t lockable);

// Why the kernel refused to lock `count` such buffers, and sizes that would do. Its errnum is
// ENOBUFS.
Failure LockLimitFailure(const Plan& plan, BufferSizes sizes, std::size_t count,
                         const Rights& rights);

}  // namespace auxreel

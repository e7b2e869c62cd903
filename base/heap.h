// How a command takes its memory from the kernel.
#pragma once

#include <cstddef>

namespace auxreel {

inline constexpr std::size_t kHugePageSize = 2 << 20;

// Serves the calling thread's next allocations, about 30 MiB of them, from huge pages, and keeps
// what is freed of those. From cold, a page fault for every 4 KiB of code, symbols and buffers is a
// tenth of the time that a trace takes. It changes malloc for the whole process.
void KeepHeapInHugePages();

}  // namespace auxreel

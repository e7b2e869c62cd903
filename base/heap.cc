#include "base/heap.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "base/bytes.h"

namespace auxreel {

void KeepHeapInHugePages() {
  constexpr int kBytes = 31 << 20;  // The threshold for mmap can be 32 MiB at most.
  mallopt(M_MMAP_THRESHOLD, kBytes + 1024);
  mallopt(M_TRIM_THRESHOLD, 2 * kBytes);
  void* const reserve = std::malloc(kBytes);
  const auto start = AlignUp(reinterpret_cast<std::uintptr_t>(reserve), kHugePageSize);
  madvise(reinterpret_cast<void*>(start), kBytes / kHugePageSize * kHugePageSize - kHugePageSize,
          MADV_HUGEPAGE);
  std::free(reserve);
}

}  // namespace auxreel

#include "base/arrays.h"

#include <sys/mman.h>

#include "base/bytes.h"
#include "base/heap.h"

namespace auxreel {
namespace {

// The kernel aligns a mapping to huge pages only if its size is a multiple of theirs.
std::size_t InWholePages(std::size_t bytes) {
  return bytes < kHugePageSize / 2 ? bytes : AlignUp(bytes, kHugePageSize);
}

}  // namespace

void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes) {
  old_bytes = InWholePages(old_bytes);
  new_bytes = InWholePages(new_bytes);
  if (new_bytes == 0) {
    if (pages != nullptr) munmap(pages, old_bytes);
    return nullptr;
  }
  // A large reservation is seldom filled, and its first huge page would be mostly waste.
  const std::size_t small = pages == nullptr && new_bytes >= 4 * kHugePageSize ? kHugePageSize : 0;
  if (pages != nullptr) madvise(pages, old_bytes, MADV_HUGEPAGE);  // mremap() takes only one kind.
  pages = pages == nullptr
              ? mmap(nullptr, new_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
              : mremap(pages, old_bytes, new_bytes, MREMAP_MAYMOVE);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(static_cast<char*>(pages) + small, new_bytes - small, MADV_HUGEPAGE);
  return pages;
}

}  // namespace auxreel

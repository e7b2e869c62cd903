#include "base/arrays.h"

#include <sys/mman.h>

namespace auxreel {

void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes) {
  if (new_bytes == 0) {
    if (pages != nullptr) munmap(pages, old_bytes);
    return nullptr;
  }
  pages = pages == nullptr
              ? mmap(nullptr, new_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
              : mremap(pages, old_bytes, new_bytes, MREMAP_MAYMOVE);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, new_bytes, MADV_HUGEPAGE);
  return pages;
}

}  // namespace auxreel

// A vector for tables that may grow to many megabytes and are read all over. With small pages, most
// such reads also miss the TLB, which in a virtual machine costs more than the read itself.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/arrays.h"

namespace auxreel {

template <typename T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr std::size_t kFewest = (std::size_t{2} << 20) / sizeof(T);

  HugePageAllocator() = default;
  template <typename Other>
  explicit HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    if (count < kFewest) return std::allocator<T>().allocate(count);
    return static_cast<T*>(ResizePages(nullptr, 0, count * sizeof(T)));
  }
  void deallocate(T* items, std::size_t count) {
    if (count < kFewest) return std::allocator<T>().deallocate(items, count);
    ResizePages(items, count * sizeof(T), 0);
  }
  bool operator==(const HugePageAllocator&) const = default;
};

template <typename T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace auxreel

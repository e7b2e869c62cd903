// Items that start at a cache line, so that no vector move is split, and are not initialized.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>

namespace auxreel {

inline constexpr std::align_val_t kCacheLine{64};

struct AlignedDelete {
  void operator()(void* items) const { ::operator delete(items, kCacheLine); }
};

template <typename T>
using AlignedArray = std::unique_ptr<T[], AlignedDelete>;

template <typename T>
  requires std::is_trivially_copyable_v<T>
AlignedArray<T> MakeAlignedArray(std::size_t size) {
  return AlignedArray<T>(static_cast<T*>(::operator new(size * sizeof(T), kCacheLine)));
}

}  // namespace auxreel

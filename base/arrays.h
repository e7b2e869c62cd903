// Memory for hot paths, which std::vector would touch, copy or misalign.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace auxreel {

// Zeroed pages from the kernel, huge ones where there are enough. Failure throws std::bad_alloc.
void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes);

// An array for caches of many megabytes, whose cost from cold is mostly page faults. It starts as
// zero bytes, costs nothing until touched, and grows without copying. Owned by one thread.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class LargeArray {
 public:
  explicit LargeArray(std::size_t size) { Resize(size); }
  LargeArray(LargeArray&& other) noexcept { *this = std::move(other); }
  LargeArray& operator=(LargeArray&& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~LargeArray() { Resize(0); }

  // May move the items.
  void Resize(std::size_t size) {
    items_ = static_cast<T*>(ResizePages(items_, bytes(), size * sizeof(T)));
    size_ = size;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const { return size_ * sizeof(T); }
  [[nodiscard]] T* begin() const { return items_; }
  [[nodiscard]] T* end() const { return items_ + size_; }
  T& operator[](std::size_t index) const { return items_[index]; }

 private:
  T* items_ = nullptr;
  std::size_t size_ = 0;
};

inline constexpr std::align_val_t kCacheLine{64};

struct AlignedDelete {
  void operator()(void* items) const { ::operator delete(items, kCacheLine); }
};

// Items that start at a cache line, so that no vector move is split, and are not initialized.
template <typename T>
using AlignedArray = std::unique_ptr<T[], AlignedDelete>;

template <typename T>
  requires std::is_trivially_copyable_v<T>
AlignedArray<T> MakeAlignedArray(std::size_t size) {
  return AlignedArray<T>(static_cast<T*>(::operator new(size * sizeof(T), kCacheLine)));
}

}  // namespace auxreel

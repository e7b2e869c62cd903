#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace auxreel {

inline constexpr std::size_t kPageSize = 4096;

// Owns a shared mapping of a perf event.
class MappedPages {
 public:
  // On failure, errno says why.
  static std::optional<MappedPages> Map(int fd, std::size_t offset, std::size_t size,
                                        int protection) {
    void* start = mmap(nullptr, size, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) return std::nullopt;
    return MappedPages(static_cast<std::byte*>(start), size);
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {start_.get(), start_.get_deleter().size};
  }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* start) const { munmap(start, size); }
  };

  MappedPages(std::byte* start, std::size_t size) : start_(start, Unmap{size}) {}

  std::unique_ptr<std::byte, Unmap> start_;
};

}  // namespace auxreel

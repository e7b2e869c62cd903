#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace auxreel::virtual_pt {

// The return addresses of the latest calls. SDM vol. 3C, "Indirect Transfer Compression for Returns
// (RET)". Owned by QEMU's CPU thread.
class ReturnStack {
 public:
  void Push(std::uint64_t address) {
    addresses_[++top_ % kDepth] = address;
    size_ = std::min(size_ + 1, kDepth);
  }

  std::optional<std::uint64_t> Pop() {
    if (size_ == 0) return std::nullopt;
    --size_;
    return addresses_[top_-- % kDepth];
  }

  void Clear() { size_ = 0; }

 private:
  static constexpr std::size_t kDepth = 64;

  std::array<std::uint64_t, kDepth> addresses_{};
  std::size_t top_ = 0;
  std::size_t size_ = 0;
};

}  // namespace auxreel::virtual_pt

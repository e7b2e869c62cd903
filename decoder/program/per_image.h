#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "decoder/program/image.h"

namespace auxreel {

// What has been read from each image, within a bound: T says what it holds with bytes(). That of
// images that are gone is dropped first; what else is dropped is read again when it is needed. Not
// thread-safe.
template <typename T>
class PerImage {
 public:
  explicit PerImage(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // Calls `read` for a unique_ptr<T> if need be. The result is valid until the next call.
  template <typename Read>
  T& Get(const Image& image, Read read) {
    if (const auto known = items_.find(image.id()); known != items_.end()) {
      return *known->second.value;
    }
    if (items_.size() >= sweep_at_ || bytes_ > max_bytes_) {
      DropIf([](const Item& item) { return item.image.expired(); });
      DropIf([&](const Item& /*item*/) { return bytes_ > max_bytes_; });
      sweep_at_ = 2 * items_.size() + 64;
    }
    Item& item = items_[image.id()] = {image.weak_from_this(), read()};
    item.bytes = item.value->bytes();
    bytes_ += item.bytes;
    return *item.value;
  }

  [[nodiscard]] bool Has(const Image& image) const { return items_.contains(image.id()); }

 private:
  struct Item {
    std::weak_ptr<const Image> image;
    std::unique_ptr<T> value;
    std::size_t bytes = 0;
  };

  template <typename Condition>
  void DropIf(Condition condition) {
    std::erase_if(items_, [&](const auto& entry) {
      if (!condition(entry.second)) return false;
      bytes_ -= entry.second.bytes;
      return true;
    });
  }

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::size_t sweep_at_ = 0;
  std::unordered_map<std::uint64_t, Item> items_;
};

}  // namespace auxreel

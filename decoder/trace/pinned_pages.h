#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "decoder/program/image_store.h"

namespace auxreel {

// What the spans that a TaskTable has handed out point into. Thread-safe, but for Release().
class PinnedPages {
 public:
  ByteSpan Read(ImageStore& images, const Image& image, std::uint64_t offset) {
    const std::lock_guard lock(mutex_);
    auto& page = pages_[{image.id(), offset / ImageStore::kPageAlignment}];
    if (!page || page->From(offset).empty()) {
      if (page && !page->bytes.empty()) replaced_.push_back(page);
      page = images.ReadPage(image, offset);
    }
    return page->From(offset);
  }

  ByteSpan Keep(ByteSpan bytes) {
    const std::lock_guard lock(mutex_);
    return AsBytes(*copies_.emplace(AsText(bytes)).first);
  }

  void Release() {
    pages_.clear();
    replaced_.clear();
    copies_.clear();
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::shared_ptr<const ImageStore::Page>> pages_;
  std::vector<std::shared_ptr<const ImageStore::Page>> replaced_;
  std::set<std::string> copies_;
};

}  // namespace auxreel

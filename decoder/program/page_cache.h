#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "decoder/program/image_store.h"

namespace auxreel {

// The pages that were read last, within a bound. Owned by an ImageStore, under its lock.
class PageCache {
 public:
  using Page = ImageStore::Page;
  using PageKey = std::pair<std::uint64_t, std::uint64_t>;  // Image and start.

  explicit PageCache(std::size_t limit) : limit_(limit) {}

  std::shared_ptr<const Page> Find(const PageKey& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    pages_.splice(pages_.end(), pages_, found->second);
    return found->second->second;
  }

  void Add(const PageKey& key, const std::shared_ptr<const Page>& page) {
    index_[key] = pages_.emplace(pages_.end(), key, page);
    bytes_ += page->bytes.capacity() + kPageOverhead;
    while (bytes_ > limit_) {
      bytes_ -= pages_.front().second->bytes.capacity() + kPageOverhead;
      index_.erase(pages_.front().first);
      pages_.pop_front();
    }
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kPageOverhead = 192;

  using List = std::list<std::pair<PageKey, std::shared_ptr<const Page>>>;

  std::size_t limit_;
  std::size_t bytes_ = 0;
  List pages_;
  std::map<PageKey, List::iterator> index_;
};

}  // namespace auxreel

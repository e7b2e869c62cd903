// What the kernel has said that a source's processes map, so that a worker gets those files and no
// others. It keeps a hash of each of the latest. Owned by the source's thread.
#pragma once

#include <cstddef>
#include <memory>
#include <unordered_set>

#include "proto/event/source.h"

namespace auxreel {

class RecordedMaps {
 public:
  void Note(const Batch& batch);

  // Asking keeps it among the latest.
  bool Has(const MmapRecord& mapping);

  [[nodiscard]] bool sees_kernel() const;

 private:
  void Add(std::size_t key);

  std::shared_ptr<const Session> session_;
  std::unordered_set<std::size_t> latest_;
  std::unordered_set<std::size_t> older_;
};

}  // namespace auxreel

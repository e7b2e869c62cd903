// A limited supply that several recordings draw on, such as one user's part of the daemon's
// descriptors. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>

#include "base/result.h"

namespace auxreel {

class Quota {
 public:
  // What was taken goes back with the last copy of this.
  using Lease = std::shared_ptr<const void>;

  virtual ~Quota() = default;

  [[nodiscard]] virtual std::uint64_t left() const = 0;

  // The error names the limit and the remedy.
  virtual Result<Lease> Take(std::uint64_t amount) = 0;
};

// Null stands for no limit.
inline Result<Quota::Lease> TakeFrom(const std::shared_ptr<Quota>& quota, std::uint64_t amount) {
  return quota ? quota->Take(amount) : Quota::Lease();
}

}  // namespace auxreel

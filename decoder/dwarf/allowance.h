#pragma once

#include <cstdint>

namespace auxreel::dwarf {

// How many bytes may be unpacked, built or gone through on behalf of one file. Sections can be
// compressed, and any number of entries can refer to one long list, so a file's size alone bounds
// nothing. Owned by one thread.
class Allowance {
 public:
  explicit Allowance(std::uint64_t bytes) : left_(bytes) {}

  // Once it has refused, it refuses everything.
  [[nodiscard]] bool Spend(std::uint64_t bytes) {
    exceeded_ |= bytes > left_;
    if (!exceeded_) left_ -= bytes;
    return !exceeded_;
  }

  // For another file that is read along with the first.
  void Add(std::uint64_t bytes) { left_ += bytes; }

  [[nodiscard]] bool exceeded() const { return exceeded_; }

 private:
  std::uint64_t left_;
  bool exceeded_ = false;
};

}  // namespace auxreel::dwarf

// The layout that an attr's read_format selects.
#pragma once

#include <cstdint>
#include <span>

namespace auxreel {

struct CounterValue {
  std::uint64_t value = 0;
  std::uint64_t id = 0;
  std::uint64_t lost = 0;
};

// The counters in a sample's READ field, or in what read(2) gives for an event: one, or a whole
// group with its leader first. What `read_format` does not select is zero.
class ReadValues {
 public:
  // Empty if `words` is too short for what it claims to hold.
  ReadValues(std::uint64_t read_format, std::span<const std::uint64_t> words);

  // The length of a field with `members` counters.
  static std::uint64_t WordCount(std::uint64_t read_format, std::uint32_t members);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] CounterValue operator[](std::size_t member) const;
  [[nodiscard]] std::uint64_t time_enabled() const;
  [[nodiscard]] std::uint64_t time_running() const;

 private:
  std::uint64_t format_;
  std::span<const std::uint64_t> words_;
  std::size_t size_ = 0;
};

}  // namespace auxreel

#include "proto/record/read_values.h"

#include <linux/perf_event.h>

#include "base/check.h"

namespace auxreel {
namespace {

std::size_t Words(std::uint64_t format, std::uint64_t field) {
  return (format & field) != 0 ? 1 : 0;
}

// The group's size or the lone value, and the times.
std::size_t HeadWords(std::uint64_t format) {
  return 1 + Words(format, PERF_FORMAT_TOTAL_TIME_ENABLED) +
         Words(format, PERF_FORMAT_TOTAL_TIME_RUNNING);
}

std::size_t MemberWords(std::uint64_t format) {
  return Words(format, PERF_FORMAT_GROUP) + Words(format, PERF_FORMAT_ID) +
         Words(format, PERF_FORMAT_LOST);
}

}  // namespace

ReadValues::ReadValues(std::uint64_t read_format, std::span<const std::uint64_t> words)
    : format_(read_format), words_(words) {
  if (words.empty()) return;
  const std::uint64_t members = (format_ & PERF_FORMAT_GROUP) != 0 ? words[0] : 1;
  if (members <= words.size() &&
      WordCount(format_, static_cast<std::uint32_t>(members)) <= words.size()) {
    size_ = members;
  }
}

std::uint64_t ReadValues::WordCount(std::uint64_t read_format, std::uint32_t members) {
  return HeadWords(read_format) + members * MemberWords(read_format);
}

CounterValue ReadValues::operator[](std::size_t member) const {
  AUXREEL_CHECK(member < size_);
  std::size_t at = HeadWords(format_) + member * MemberWords(format_);
  CounterValue counter;
  counter.value = (format_ & PERF_FORMAT_GROUP) != 0 ? words_[at++] : words_[0];
  if ((format_ & PERF_FORMAT_ID) != 0) counter.id = words_[at++];
  if ((format_ & PERF_FORMAT_LOST) != 0) counter.lost = words_[at];
  return counter;
}

std::uint64_t ReadValues::time_enabled() const {
  return size_ > 0 && (format_ & PERF_FORMAT_TOTAL_TIME_ENABLED) != 0 ? words_[1] : 0;
}

std::uint64_t ReadValues::time_running() const {
  if (size_ == 0 || (format_ & PERF_FORMAT_TOTAL_TIME_RUNNING) == 0) return 0;
  return words_[HeadWords(format_) - 1];
}

}  // namespace auxreel

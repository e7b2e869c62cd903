#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "decoder/program/range_history.h"

namespace auxreel {

// The names that a JIT writes to /tmp/perf-PID.map. Lines have no times, so of two for one address
// the later holds. Not thread-safe.
class PerfMap {
 public:
  static constexpr std::uint64_t kMaxFileSize = std::uint64_t{128} << 20;  // The rest is not read.

  struct Line {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    std::string name;
  };

  // Reads what has been added to the file. While it is `growing`, a last line without its end
  // waits.
  void Update(int fd, bool growing);

  [[nodiscard]] const Line* Find(std::uint64_t address) const;

 private:
  void AddLine(std::string_view text);

  std::uint64_t offset_ = 0;
  std::uint64_t seen_size_ = 0;
  std::deque<Line> lines_;
  RangeHistory<const Line*> ranges_;
};

}  // namespace auxreel

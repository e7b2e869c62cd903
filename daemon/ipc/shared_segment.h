// The memory that the daemon shares with one worker: a window for their messages, and then the
// queues of the recording's subscribers. Pages cost nothing until they are touched.
//
// It is System V's kind, because that cannot be made to shrink under the daemon, and because a
// memfd of this size would be refused under `ulimit -f`. Any thread may use it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/result.h"

namespace auxreel {

class SharedSegment {
 public:
  // Small enough to stay in a CPU's cache. Longer messages pass in pieces.
  static constexpr std::size_t kWindowSize = 1 << 20;

  // It goes with the last process that has it, however that ends.
  static Result<std::shared_ptr<SharedSegment>> Create(std::size_t queue_bytes);
  static Result<std::shared_ptr<SharedSegment>> Attach(int id);

  SharedSegment(int id, std::span<std::byte> bytes) : id_(id), bytes_(bytes) {}
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  [[nodiscard]] int id() const { return id_; }
  [[nodiscard]] std::span<std::byte> window() const { return bytes_.first(kWindowSize); }
  [[nodiscard]] std::span<std::byte> queues() const { return bytes_.subspan(kWindowSize); }

 private:
  const int id_;
  const std::span<std::byte> bytes_;
};

}  // namespace auxreel

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "decoder/output/output_buffer.h"
#include "proto/event/events.h"

namespace auxreel {

// Writes the branches of one event as sample records. They differ in a few words only, so each is
// a copy of a template with those words patched. WriteSample() makes the template, and so remains
// the one place that knows the layout. Owned by an encoder.
class BranchStamp {
 public:
  BranchStamp(const EventInfo& event, bool has_avx2);

  [[nodiscard]] std::size_t record_size() const { return size_; }

  void SetThread(const BranchRun& run);
  void Stamp(std::span<const Branch> branches, OutputBuffer& out) const;

 private:
  // More than a sample takes with every field, when none has content of variable length.
  static constexpr std::size_t kMaxSize = 256;

  // Where a field is in the record. One that the attr lacks is just past the end, where a store
  // does no harm.
  struct Offsets {
    std::size_t pid, tid, cpu, time, from, to, flags;
  };

  void StampPortably(std::span<const Branch> branches, char* out) const;
  template <std::size_t kVectors>
  [[gnu::target("avx2")]] void StampVectors(std::span<const Branch> branches, char* out) const;

  bool has_avx2_;
  std::array<char, kMaxSize> template_{};

  // For each half of a Branch and each byte of a record: which of the half's goes there, if any.
  std::array<std::array<std::int8_t, kMaxSize>, 2> sources_{};
  std::size_t size_ = 0;
  Offsets offsets_{};
};

}  // namespace auxreel

// Views of perf records in memory.
#pragma once

#include <linux/perf_event.h>

#include <cstdint>

#include "base/bytes.h"

namespace auxreel {

inline constexpr std::size_t kMaxRecordSize = 65528;

// Of a record's `misc`, or of its CPU mode alone.
constexpr bool IsGuestMode(std::uint16_t misc) {
  const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
  return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

// One whole record, header included: in native byte order, at an address and of a size that are
// multiples of 8. Does not own its bytes.
class Record {
 public:
  Record() = default;
  explicit Record(const std::byte* start) : start_(start) {}

  [[nodiscard]] std::uint32_t type() const { return header().type; }
  [[nodiscard]] std::uint16_t misc() const { return header().misc; }
  [[nodiscard]] std::size_t size() const { return header().size; }
  [[nodiscard]] ByteSpan bytes() const { return {start_, size()}; }
  [[nodiscard]] ByteSpan body() const { return bytes().subspan(sizeof(perf_event_header)); }
  explicit operator bool() const { return start_ != nullptr; }

 private:
  [[nodiscard]] perf_event_header header() const { return Load<perf_event_header>(start_); }

  const std::byte* start_ = nullptr;
};

// Whether it tells which thread runs on a CPU.
inline bool IsSwitch(Record record) {
  return record.type() == PERF_RECORD_SWITCH || record.type() == PERF_RECORD_SWITCH_CPU_WIDE ||
         record.type() == PERF_RECORD_ITRACE_START;
}

// Iterates over records that lie back to back and whose sizes are known to be sound, as in a Batch.
class Records {
 public:
  struct Iterator {
    const std::byte* at;
    Record operator*() const { return Record(at); }
    void operator++() { at += Record(at).size(); }
    bool operator==(const Iterator&) const = default;
  };

  explicit Records(ByteSpan bytes) : bytes_(bytes) {}
  [[nodiscard]] Iterator begin() const { return {bytes_.data()}; }
  [[nodiscard]] Iterator end() const { return {bytes_.data() + bytes_.size()}; }

 private:
  ByteSpan bytes_;
};

}  // namespace auxreel

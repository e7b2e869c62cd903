// Dates on the wall clock, as people write them. ParseDate() may set TZ for a moment, so it is for
// a command that has no other thread yet. Any thread may call the rest.
#pragma once

#include <chrono>
#include <ctime>
#include <string>
#include <string_view>

#include "base/result.h"

namespace auxreel {

using Date = std::chrono::sys_time<std::chrono::nanoseconds>;

inline Date DateNow() { return std::chrono::system_clock::now(); }
inline Date DateOf(const timespec& time) {
  return Date(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

// From `start` up to `end`, which is not part of it.
struct DateSpan {
  Date start;
  Date end;

  [[nodiscard]] std::chrono::nanoseconds length() const { return end - start; }
  [[nodiscard]] bool Holds(Date date) const { return start <= date && date < end; }
  [[nodiscard]] bool Overlaps(const DateSpan& other) const {
    return start < other.end && other.start < end;
  }
  bool operator==(const DateSpan&) const = default;
};

inline constexpr DateSpan kAllTime{Date(), Date::max()};

// The forms of systemd.time(7), and RFC 3339: "2026-03-01 14:05", "14:05", "yesterday", "-10min",
// "2 days ago", "@1772373900", "2026-03-01T14:05:00+01:00". Without a zone it is local time.
Result<Date> ParseDate(std::string_view text, Date now);

// In local time, and with milliseconds if it has any: "2026-03-01 14:05:00 CET".
std::string FormatDate(Date date);

// "2026-03-01 14:05:00 to 14:15:00 CET". The second date is left out if it is the same.
std::string FormatDates(const DateSpan& span);

}  // namespace auxreel

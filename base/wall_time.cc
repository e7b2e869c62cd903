#include "base/wall_time.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <optional>

#include <fmt/chrono.h>

#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

using std::chrono::nanoseconds;
using std::chrono::seconds;

// Well within the 292 years that 64 bits of nanoseconds hold.
constexpr int kFirstYear = 1970;
constexpr int kLastYear = 2200;
constexpr std::chrono::years kLongestOffset{100};

std::string LowerCase(std::string_view text) {
  std::string lower;
  for (const unsigned char letter : text) lower += static_cast<char>(std::tolower(letter));
  return lower;
}

std::tm LocalFields(Date date) {
  const std::time_t time = std::chrono::floor<seconds>(date).time_since_epoch().count();
  std::tm fields{};
  localtime_r(&time, &fields);
  return fields;
}

// Makes a zone of the tz database the local one while it lives: the C library has no other way in.
class ScopedZone {
 public:
  static bool Exists(const std::string& name) {
    std::error_code error;
    return name.find('/') != std::string::npos && name.find('.') == std::string::npos &&
           std::filesystem::is_regular_file("/usr/share/zoneinfo/" + name, error);
  }

  explicit ScopedZone(const std::string& name) {
    if (const char* own = std::getenv("TZ")) own_ = own;
    setenv("TZ", name.c_str(), 1);
    tzset();
  }
  ScopedZone(const ScopedZone&) = delete;
  ScopedZone& operator=(const ScopedZone&) = delete;
  ~ScopedZone() {
    own_ ? setenv("TZ", own_->c_str(), 1) : unsetenv("TZ");
    tzset();
  }

 private:
  std::optional<std::string> own_;
};

// Takes pieces off the front of a text.
class DateScanner {
 public:
  explicit DateScanner(std::string_view text) : rest_(text) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  bool Skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  void SkipSpaces() { rest_ = Trim(rest_); }

  std::string_view TakeAny(std::string_view letters, std::size_t most = SIZE_MAX) {
    const std::string_view taken =
        rest_.substr(0, std::min(rest_.find_first_not_of(letters), most));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view Digits(std::size_t most = SIZE_MAX) { return TakeAny("0123456789", most); }
  std::string_view Word() {
    return TakeAny("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
  }

  bool Number(std::size_t digits, int least, int most, int& into) {
    const auto number = ParseUnsigned(Digits(digits), 10);
    into = static_cast<int>(number.value_or(0));
    return number && into >= least && into <= most;
  }

  // Of a second, if a point or a comma follows.
  nanoseconds Fraction() {
    if (!Skip(".") && !Skip(",")) return {};
    std::string digits(Digits());
    digits.resize(9, '0');
    return nanoseconds(ParseUnsigned(digits, 10).value_or(0));
  }

 private:
  std::string_view rest_;
};

// systemd's "m" is a minute, its "M" a month, and a bare number is seconds.
std::optional<nanoseconds> ReadAmount(std::string_view number, std::string_view word) {
  const std::string unit = word == "M" ? "month" : LowerCase(word);
  const auto parse = [&](std::string_view as) -> std::optional<nanoseconds> {
    const auto amount = ParseDuration(fmt::format("{}{}", number, as));
    return amount ? std::optional(*amount) : std::nullopt;
  };
  const bool years = unit == "y" || unit == "year" || unit == "years";
  if (!years && unit != "month" && unit != "months") {
    return parse(unit == "m" ? "min" : (unit.empty() ? "s" : unit));
  }
  const seconds each = years ? seconds(std::chrono::years(1)) : seconds(std::chrono::months(1));
  const auto count = parse("s");
  if (!count || *count > nanoseconds(kLongestOffset) / each.count()) return std::nullopt;
  return *count * each.count();
}

// "1h 30min".
std::optional<nanoseconds> ReadOffset(std::string_view text) {
  std::optional<nanoseconds> sum;
  DateScanner in(text);
  for (in.SkipSpaces(); !in.rest().empty(); in.SkipSpaces()) {
    const std::string_view number = in.TakeAny("0123456789.");
    in.SkipSpaces();
    const auto part = ReadAmount(number, in.Word());
    if (!part || *part > kLongestOffset - sum.value_or(nanoseconds())) return std::nullopt;
    sum = sum.value_or(nanoseconds()) + *part;
  }
  return sum;
}

std::optional<Date> ReadEpoch(DateScanner in) {
  const auto whole = ParseUnsigned(in.Digits(10), 10);
  const nanoseconds fraction = in.Fraction();
  constexpr seconds kLast = std::chrono::years(kLastYear - kFirstYear);
  if (!whole || !in.rest().empty() || seconds(*whole) > kLast) return std::nullopt;
  return Date(seconds(*whole) + fraction);
}

bool ReadDay(DateScanner& in, std::tm& fields) {
  int year = 0;
  int month = 0;
  if (!in.Number(4, 0, kLastYear, year) || !in.Skip("-") || !in.Number(2, 1, 12, month) ||
      !in.Skip("-") || !in.Number(2, 1, 31, fields.tm_mday)) {
    return false;
  }
  if (year < 100) year += 2000;
  fields.tm_year = year - 1900;
  fields.tm_mon = month - 1;
  return year >= kFirstYear && (std::chrono::year(year) / month / fields.tm_mday).ok();
}

bool ReadTimeOfDay(DateScanner& in, std::tm& fields) {
  return in.Number(2, 0, 23, fields.tm_hour) && in.Skip(":") &&
         in.Number(2, 0, 59, fields.tm_min) &&
         (!in.Skip(":") || in.Number(2, 0, 60, fields.tm_sec));
}

// `fields` in the zone that `in` ends with.
std::optional<Date> InZone(DateScanner in, std::tm fields) {
  in.SkipSpaces();
  const std::string_view zone = in.rest();
  if (zone == "z" || zone == "utc" || zone == "gmt") return Date(seconds(timegm(&fields)));
  if (in.Skip("+") || in.Skip("-")) {
    int hours = 0;
    int minutes = 0;
    if (!in.Number(2, 0, 23, hours)) return std::nullopt;
    in.Skip(":");
    if (!in.rest().empty() && !in.Number(2, 0, 59, minutes)) return std::nullopt;
    if (!in.rest().empty()) return std::nullopt;
    const seconds east((hours * 60 + minutes) * (zone[0] == '-' ? -60 : 60));
    return Date(seconds(timegm(&fields)) - east);
  }
  tzset();
  fields.tm_isdst = zone == LowerCase(tzname[0]) ? 0 : (zone == LowerCase(tzname[1]) ? 1 : -1);
  if (fields.tm_isdst < 0 && !zone.empty()) return std::nullopt;
  // Of an hour that comes twice this takes the first. mktime() would go by its previous call.
  if (std::tm summer = fields; fields.tm_isdst < 0) {
    summer.tm_isdst = 1;
    mktime(&summer);
    if (summer.tm_isdst > 0 && summer.tm_hour == fields.tm_hour) fields.tm_isdst = 1;
  }
  return Date(seconds(mktime(&fields)));
}

bool IsWeekday(std::string_view word, std::tm day) {
  constexpr std::array<std::string_view, 7> kWeekdays{"sunday",   "monday", "tuesday", "wednesday",
                                                      "thursday", "friday", "saturday"};
  timegm(&day);  // It fills in the weekday.
  const std::string_view weekday = kWeekdays[static_cast<std::size_t>(day.tm_wday)];
  return word == weekday || word == weekday.substr(0, 3);
}

std::optional<Date> ReadCalendarDate(std::string_view text, Date now) {
  std::tm fields = LocalFields(now);
  if (text.ends_with("utc") || text.ends_with("gmt") || text.ends_with('z')) {
    fields = fmt::gmtime(std::chrono::floor<seconds>(now).time_since_epoch().count());
  }
  fields.tm_hour = fields.tm_min = fields.tm_sec = 0;

  DateScanner in(text);
  const std::string_view word = in.Word();
  in.SkipSpaces();
  const bool names_day = word == "yesterday" || word == "today" || word == "tomorrow";
  bool has_day = names_day;
  if (names_day) {
    fields.tm_mday += word == "today" ? 0 : (word == "tomorrow" ? 1 : -1);
  } else if (DateScanner ahead = in; !ahead.Digits().empty() && ahead.Skip("-")) {
    if (!ReadDay(in, fields)) return std::nullopt;
    has_day = true;
    if (!in.Skip("t")) in.SkipSpaces();
  }
  if (!names_day && !word.empty() && !IsWeekday(word, fields)) return std::nullopt;

  nanoseconds fraction{};
  if (DateScanner ahead = in; !ahead.Digits().empty() || !has_day) {
    if (!ReadTimeOfDay(in, fields)) return std::nullopt;
    fraction = in.Fraction();
  }
  const std::optional<Date> date = InZone(in, fields);
  return date ? std::optional(*date + fraction) : std::nullopt;
}

std::optional<Date> ReadDate(std::string_view text, Date now) {
  const std::string lower = LowerCase(text);
  if (lower == "now") return now;
  if (text.starts_with('@')) return ReadEpoch(DateScanner(text.substr(1)));
  if (const bool ago = lower.ends_with(" ago");
      ago || text.starts_with('-') || text.starts_with('+')) {
    const auto offset = ReadOffset(ago ? text.substr(0, text.size() - 4) : text.substr(1));
    if (!offset) return std::nullopt;
    return text.starts_with('+') ? now + *offset : now - *offset;
  }
  const std::size_t last_word = text.rfind(' ') + 1;
  const std::string name(text.substr(last_word));
  if (!ScopedZone::Exists(name)) return ReadCalendarDate(lower, now);
  const ScopedZone zone(name);
  return ReadCalendarDate(Trim(std::string_view(lower).substr(0, last_word)), now);
}

std::string TimeOfDay(Date date) {
  const auto rest = std::chrono::floor<std::chrono::milliseconds>(date).time_since_epoch() % 1000;
  return fmt::format("{:%H:%M:%S}{}", LocalFields(date),
                     rest.count() == 0 ? "" : fmt::format(".{:03}", rest.count()));
}

std::string DayOf(Date date) { return fmt::format("{:%Y-%m-%d}", LocalFields(date)); }

}  // namespace

Result<Date> ParseDate(std::string_view text, Date now) {
  if (const auto date = ReadDate(Trim(text), now)) return std::max(*date, Date());
  return Fail(ErrorKind::kUsage,
              "'{}' is not a date or a time of day.\nWrite it like '2026-03-01 14:05', 14:05, "
              "-10min, yesterday or 2026-03-01T14:05:00+01:00.",
              text);
}

std::string FormatDate(Date date) {
  return fmt::format("{} {} {}", DayOf(date), TimeOfDay(date), LocalFields(date).tm_zone);
}

std::string FormatDates(const DateSpan& span) {
  const std::tm end = LocalFields(span.end);
  if (DayOf(span.start) != DayOf(span.end) || LocalFields(span.start).tm_isdst != end.tm_isdst) {
    return FormatDate(span.start) + " to " + FormatDate(span.end);
  }
  return fmt::format("{} {} to {} {}", DayOf(span.start), TimeOfDay(span.start),
                     TimeOfDay(span.end), end.tm_zone);
}

}  // namespace auxreel

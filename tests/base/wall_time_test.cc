#include "base/wall_time.h"

#include <cstdlib>
#include <ctime>

#include <gmock/gmock.h>

namespace auxreel {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

class WallTime : public ::testing::Test {
 protected:
  // Berlin's rules, which need no file.
  WallTime() {
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
  }
  ~WallTime() override {
    unsetenv("TZ");
    tzset();
  }

  static constexpr Date kNow{seconds(1774872000)};  // Monday 2026-03-30 14:00 CEST.
};

// The numbers are from date(1).
TEST_F(WallTime, EachSpellingOfJournalctlAndRfc3339) {
  for (const auto& [text, epoch] : std::vector<std::pair<std::string, std::int64_t>>{
           {"2026-03-01 14:05", 1772370300},
           {" 2026-03-01  14:05:00\r\n", 1772370300},
           {"Sun 2026-03-01 14:05:00 CET", 1772370300},
           {"26-3-1 14:05", 1772370300},
           {"2026-03-01T13:05:00Z", 1772370300},
           {"2026-03-01t13:05z", 1772370300},
           {"2026-03-01 13:05 UTC", 1772370300},
           {"2026-03-01T08:05:00-05:00", 1772370300},
           {"2026-03-01 18:35:00 +0530", 1772370300},
           {"@1772370300", 1772370300},
           {"2026-03-01", 1772319600},
           {"14:05", 1774872300},
           {"now", 1774872000},
           {"today", 1774821600},
           {"Yesterday", 1774738800},  // That day had 23 hours.
           {"yesterday 14:05", 1774785900},
           {"tomorrow", 1774908000},
           {"-10min", 1774871400},
           {"-10m", 1774871400},
           {"10 minutes ago", 1774871400},
           {"-1h 30min", 1774866600},
           {"+2d", 1775044800},
           {"1 week ago", 1774267200},
           {"-1M", 1772242254},
           {"1 month ago", 1772242254},
           {"-1y", 1743315048},
           {"2026-03-01 08:05 America/New_York", 1772370300},
           {"today Pacific/Kiritimati", 1774864800},  // There it is Tuesday.
           {"2026-10-25 02:30", 1792888200},          // That hour comes twice.
           {"2026-10-25 02:30 CET", 1792891800},
           {"2026-10-25 03:30", 1792895400},
           {"2026-10-25 02:30", 1792888200}}) {
    EXPECT_EQ(ParseDate(text, kNow).value_or(Date()), Date(seconds(epoch))) << text;
  }
  EXPECT_EQ(ParseDate("14:00:00.25", kNow).value(), kNow + milliseconds(250));
}

TEST_F(WallTime, AWrongOneIsNamed) {
  for (const std::string text :
       {"", "-", "10min", "14", "24:00", "14:60", "2026-02-30", "2026-13-01", "Mon 2026-03-01",
        "2026-03-01 14:05 Mars", "14:05x", "-1 fortnight", "-999999999d", "@", "9999-01-01", "noon",
        "-101y", "14:05 Europe/Nowhere", "Europe/Berlin"}) {
    const Result<Date> date = ParseDate(text, kNow);
    ASSERT_FALSE(date) << text;
    EXPECT_THAT(date.error().message, ::testing::StartsWith("'" + text + "'"));
  }
}

TEST_F(WallTime, WhatIsPrintedReadsBack) {
  // Every half hour across both changes of the clock.
  for (const std::int64_t change : {1774746000, 1792890000}) {
    for (std::int64_t offset = -7200; offset <= 7200; offset += 1800) {
      const Date date = Date(seconds(change + offset)) + milliseconds(7);
      EXPECT_EQ(ParseDate(FormatDate(date), kNow).value(), date) << FormatDate(date);
    }
  }
  EXPECT_EQ(FormatDates({kNow, kNow + seconds(10)}), "2026-03-30 14:00:00 to 14:00:10 CEST");
}

}  // namespace
}  // namespace auxreel

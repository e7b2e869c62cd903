#include <array>
#include <chrono>
#include <thread>

#include <gmock/gmock.h>

#include "base/bounded_queue.h"
#include "base/byte_cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "tests/support/paths.h"

namespace auxreel {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Units, EverySpellingOfASizeMeansTheSame) {
  for (const char* text : {"4M", "4MiB", "4m", "4 MB", " 4096k\r", "4194304"}) {
    EXPECT_EQ(ParseSize(text).value(), 4U << 20) << text;
  }
  for (const char* text : {"", "M", "-4M", "4X", "1,5M", "nan", "99999999999T"}) {
    EXPECT_EQ(ParseSize(text).error().kind, ErrorKind::kUsage) << text;
  }
}

TEST(Units, ATimeNeedsAUnit) {
  for (const char* text : {"1.5s", "1500ms", "1500 MS", "1500000µs", "0.025min"}) {
    EXPECT_EQ(ParseDuration(text).value(), milliseconds(1500)) << text;
  }
  EXPECT_THAT(ParseDuration("5").error().message, HasSubstr("with a unit"));
  EXPECT_EQ(ParseDuration("0").value(), milliseconds(0));
}

TEST(Units, PrintsThreeDigits) {
  EXPECT_EQ(FormatSize(32 << 20), "32 MiB");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1'024'150), "1000 KiB");
  EXPECT_EQ(FormatDuration(std::chrono::nanoseconds(4'216'000)), "4.22 ms");
}

TEST(Text, SplitsParsesAndSuggests) {
  EXPECT_THAT(Split(",a,,b", ','), ElementsAre("a", "b"));
  EXPECT_EQ(ParseUnsigned("0x1f"), 31U);
  EXPECT_EQ(ParseUnsigned("12x"), std::nullopt);
  constexpr std::array<std::string_view, 2> kKeys{"aux_size", "events"};
  EXPECT_EQ(NearestSpelling("aux-size", kKeys), "aux_size");
  EXPECT_EQ(NearestSpelling("colour", kKeys), std::nullopt);
}

TEST(ByteCursor, StaysFailedAfterAnOverrun) {
  ByteCursor cursor(AsBytes("\x01\x02\x03"), /*swapped=*/true);
  EXPECT_EQ(cursor.Read<std::uint16_t>(), 0x0102);
  EXPECT_TRUE(cursor.Take(std::uint64_t{1} << 61, 8).empty());
  EXPECT_EQ(cursor.Read<std::uint8_t>(), 0);
  EXPECT_FALSE(cursor.ok());
}

TEST(File, RefusesMoreThanTheLimit) {
  const test::TempDir dir;
  const std::string path = dir.Write("five", "12345");
  EXPECT_EQ(ReadFile(path, 5).value(), "12345");
  EXPECT_THAT(ReadFile(path, 4).error().message, HasSubstr("limit of 4 bytes"));
  EXPECT_EQ(ReadFile(dir / "none").error().errnum, ENOENT);
}

TEST(BoundedQueue, IsBoundedInBytesAndDrainsAfterClose) {
  BoundedQueue<int> queue(10);
  EXPECT_TRUE(queue.Push(1, 100));
  const std::jthread producer([&] {
    queue.Push(2, 1);
    EXPECT_LE(queue.bytes(), 1);  // It has waited for the first to go.
    queue.Close();
    EXPECT_FALSE(queue.Push(3, 1));
  });
  EXPECT_EQ(queue.Pop(), 1);
  EXPECT_EQ(queue.Pop(), 2);
  EXPECT_EQ(queue.Pop(), std::nullopt);
}

}  // namespace
}  // namespace auxreel

#include "recorder/history/profile_folder.h"

#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/support/paths.h"

namespace auxreel::test {
namespace {

using std::chrono::seconds;
using ::testing::ElementsAre;

class KeptProfiles : public ::testing::Test {
 protected:
  static Date At(int second) { return Date(seconds(1772373900 + second)); }

  [[nodiscard]] ProfileFolder::Moment Now(int second) const {
    return {At(second + clock_error), seconds(second)};
  }

  Result<> Keep(ProfileFolder& folder, int second, std::size_t size = 1) const {
    return folder.Keep({Now(second).date, Now(second + 10).date}, Bytes(size), Now(second + 10));
  }

  [[nodiscard]] std::vector<std::uint64_t> Serials() const {
    std::vector<std::uint64_t> serials;
    for (const std::string& name : ListFolder(dir / "profiles")) {
      if (const auto parsed = ProfileName::Parse(name)) serials.push_back(parsed->serial);
    }
    return serials;
  }

  TempDir dir;
  int clock_error = 0;  // In seconds.
};

TEST_F(KeptProfiles, TheOldestGoByAgeAcrossRuns) {
  const HistorySpec spec{.retain = seconds(25), .folder = dir.path()};
  dir.Write("profiles/mine.pb.gz", "x");
  auto folder = ProfileFolder::Open(spec, Now(0)).value();
  for (int second = 0; second < 50; second += 10) ASSERT_TRUE(Keep(folder, second));
  EXPECT_THAT(ListFolder(dir / "profiles"),
              ElementsAre("00000003-20260301T140520.000Z-10000ms.pb.gz",
                          "00000004-20260301T140530.000Z-10000ms.pb.gz",
                          "00000005-20260301T140540.000Z-10000ms.pb.gz", "mine.pb.gz"));

  // The clock has been set back, and the numbers go on.
  folder = ProfileFolder::Open(spec, Now(60)).value();
  clock_error = -3600;
  ASSERT_TRUE(Keep(folder, 60));
  EXPECT_THAT(Serials(), ElementsAre(5, 6));

  // A file from what has become the future does not keep those after it, nor stay for good.
  folder = ProfileFolder::Open(spec, Now(100)).value();
  EXPECT_THAT(Serials(), ElementsAre(5));
  ASSERT_TRUE(Keep(folder, 120));
  EXPECT_THAT(Serials(), ElementsAre(7));
}

TEST_F(KeptProfiles, AClockThatIsSetForwardRemovesNothingSooner) {
  auto folder = ProfileFolder::Open({.retain = seconds(35), .folder = dir.path()}, Now(0)).value();
  ASSERT_TRUE(Keep(folder, 0));
  clock_error = 365 * 86400;
  ASSERT_TRUE(Keep(folder, 10));
  clock_error = 0;
  ASSERT_TRUE(Keep(folder, 20));
  EXPECT_THAT(Serials(), ElementsAre(1, 2, 3));
  ASSERT_TRUE(Keep(folder, 50));
  EXPECT_THAT(Serials(), ElementsAre(3, 4));
}

TEST_F(KeptProfiles, TheOldestGoBySizeButNotForAFileThatCannotFit) {
  auto folder = ProfileFolder::Open({.max_bytes = 64 << 10, .folder = dir.path()}, Now(0)).value();
  for (int second = 0; second < 50; second += 10) ASSERT_TRUE(Keep(folder, second, 20'000));
  EXPECT_THAT(Serials(), ElementsAre(3, 4, 5));
  EXPECT_THAT(Keep(folder, 50, 70'000).error().message, ::testing::HasSubstr("max_disk"));
  EXPECT_FALSE(folder.Keep({At(1), At(0)}, {}, Now(60)));
  ASSERT_TRUE(Keep(folder, 60));
  EXPECT_THAT(Serials(), ElementsAre(3, 4, 5, 8));
}

}  // namespace
}  // namespace auxreel::test

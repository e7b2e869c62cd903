// The files of a JIT that is still running.
#include <unistd.h>

#include <gmock/gmock.h>

#include "decoder/program/perf_map.h"
#include "proto/event/session.h"
#include "tests/decoder/program/fixture.h"

namespace auxreel::test {
namespace {

TEST(LiveJit, CodeThatIsReplacedAfterItsVersionWasAskedForIsStillTheOldCode) {
  FakeFiles files;
  files.is_live = true;
  World world(files);
  world.images.OnSession({.pt = PtInfo{.time = TimeConversion{}}});
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(2, 0x5000, "first", "a"));
  world.At(1, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  world.At(1, Map(7, 0x5000, 0x1000, "//anon"));

  const CodeVersion version = world.tasks.VersionOf(7, {3});
  files.Append("/jit-7.dump", JitLoad(__builtin_ia32_rdtsc() + 1'000'000, 0x5000, "second", "b"));
  EXPECT_EQ(world.Code(7, 0x5000, version.until.ns - 1), "a");
  EXPECT_EQ(world.Code(7, 0x5000), "b");
}

TEST(LiveJit, APerfMapThatIsTooLongToReadIsToldOf) {
  FakeFiles files;
  World world(files);
  files.Write("/tmp/perf-7.map", "");
  const UniqueFd map = files.OpenAs(7, "/tmp/perf-7.map").value();
  ASSERT_EQ(truncate(fmt::format("/proc/self/fd/{}", map.get()).c_str(), PerfMap::kMaxFileSize + 1),
            0);
  ASSERT_TRUE(world.images.Open(*world.images.Find(Map(7, 0x5000, 0x1000, "//anon"))));
  EXPECT_THAT(world.images.TakeNotices(),
              testing::ElementsAre(testing::HasSubstr("128 MiB of /tmp/perf-7.map")));
}

}  // namespace
}  // namespace auxreel::test

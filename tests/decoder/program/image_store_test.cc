// The files that a task table's processes map: when they are opened, closed and distrusted.
#include <gmock/gmock.h>

#include "tests/decoder/program/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Images : public ::testing::Test, public FakeFilesHolder, public World {
 protected:
  Images() : World(files) { files.Write("/a", std::string(0x10000, 'a')); }
};

TEST_F(Images, ALiveFileIsOpenedOnceAndAtOnce) {
  files.is_live = true;
  MmapRecord record = Map(7, 0x1000, 0x1000, "/a");
  record.inode = 5;
  At(1, record);
  record.pid = record.tid = 8;
  At(2, record);
  files.Remove("/a");

  EXPECT_EQ(files.opened, 1);
  EXPECT_EQ(images.usage().page_bytes, 0);
  EXPECT_EQ(Code(8, 0x1000), "a");
}

TEST_F(Images, ALiveFileIsClosedOnceItsLastProcessIsForgotten) {
  files.is_live = true;
  MmapRecord record = Map(7, 0x1000, 0x1000, "/a");
  record.inode = 5;
  for (const std::int32_t pid : {7, 8}) {
    record.pid = record.tid = pid;
    At(1, record);
  }
  At(2, Exit(7, 7));
  tasks.Forget({10'000'000'000});
  EXPECT_EQ(images.usage().open_files, 1);
  At(10'000'000'001, Exit(8, 8));
  tasks.Forget({20'000'000'000});
  EXPECT_EQ(images.usage().open_files, 0);
  EXPECT_EQ(images.usage().images, 0) << "a file in memory is as good as deleted";

  At(20'000'000'001, record);
  EXPECT_EQ(Code(8, 0x1000), "a");
}

TEST_F(Images, AFileThatIsWrittenOverNeverLendsItsNewBytesToTheOldMapping) {
  files.is_live = true;
  MmapRecord record = Map(7, 0x1000, 0x1000, "/a");
  record.inode = 5;
  At(1, record);
  files.Write("/a", "new");
  record.pid = record.tid = 8;
  At(2, record);

  EXPECT_EQ(Code(7, 0x1000), "");
  EXPECT_EQ(Code(8, 0x1000), "n");
  EXPECT_THAT(images.TakeNotices(), ElementsAre(HasSubstr("written over")));
}

TEST_F(Images, PagesAndDescriptorsStayWithinTheirLimits) {
  World small(files, {.page_bytes = 40'000, .open_files = 3});
  std::vector<ByteSpan> lent;
  for (std::int32_t pid = 1; pid <= 20; ++pid) {
    const std::string path = fmt::format("/lib{}", pid);
    files.Write(path, std::string(0x8000, static_cast<char>('a' + pid)));
    small.At(1, Map(pid, 0, 0x8000, path));
    lent.push_back(small.tasks.CodeAt(pid, 0));
  }
  EXPECT_LE(small.images.usage().page_bytes, 40'000);
  EXPECT_EQ(small.images.usage().open_files, 3);
  EXPECT_EQ(AsText(lent.front()).substr(0, 2), "bb");
  EXPECT_EQ(small.Code(1, 0x7000), "b");
}

}  // namespace
}  // namespace auxreel::test

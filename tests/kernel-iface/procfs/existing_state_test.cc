#include "kernel-iface/procfs/existing_state.h"

#include <gmock/gmock.h>

#include "kernel-iface/procfs/cgroups.h"
#include "tests/support/paths.h"

namespace auxreel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ExistingStateTest : public testing::Test {
 protected:
  void AddThread(int pid, int tid, int parent, const std::string& name,
                 const std::string& maps = "") {
    dir_.Write(fmt::format("{}/status", tid),
               fmt::format("Name:\tx\nState:\tS\nTgid:\t{}\nPPid:\t{}\n", pid, parent));
    dir_.Write(fmt::format("{}/task/{}/comm", pid, tid), name + "\n");
    dir_.Write(fmt::format("{}/task/{}/maps", pid, tid), maps);
  }

  [[nodiscard]] std::vector<std::string> Described() const {
    std::vector<std::string> lines;
    for (const Record record : Records(out_)) {
      const SidebandBody body = ParseSideband(attr_, record)->body;
      if (const auto* map = std::get_if<MmapRecord>(&body)) {
        lines.push_back(fmt::format("map {} {:x}+{:x}@{:x} {}", map->pid, map->start, map->size,
                                    map->file_offset, map->path));
      } else if (const auto* comm = std::get_if<CommRecord>(&body)) {
        lines.push_back(fmt::format("comm {} {}", comm->tid, comm->name));
      } else {
        lines.push_back(fmt::format("fork {} of {}", std::get<ForkRecord>(body).tid,
                                    std::get<ForkRecord>(body).parent_pid));
      }
    }
    return lines;
  }

  test::TempDir dir_;
  Procfs procfs_{dir_.path()};
  Attr attr_;
  Bytes out_;
};

constexpr const char* kMaps =
    "1000-2000 r--p 00000000 08:01 7     /bin/a b\n"
    "2000-4000 r-xp 00001000 08:01 7     /bin/a b\n"
    "5000-6000 rwxp 00000000 00:00 0 \n"
    "6000-7000 r-xp 00000000 08:01 8     /new\\012line (deleted)\n"
    "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]\n";

TEST_F(ExistingStateTest, AProcessHasThreadsAndCodeEvenAfterItsMainThreadHasGone) {
  AddThread(20, 20, 1, " main ");
  AddThread(20, 9, 1, "worker", kMaps);
  ASSERT_TRUE(ExistingState(procfs_, attr_, {}, out_).AddProcess(20));
  EXPECT_THAT(Described(),
              ElementsAre("fork 20 of 1", "comm 20  main ", "fork 9 of 20", "comm 9 worker",
                          "map 20 2000+2000@1000 /bin/a b", "map 20 5000+1000@0 //anon",
                          "map 20 6000+1000@0 /new\nline (deleted)"));
}

TEST_F(ExistingStateTest, MemoryBetweenThePartsOfAProgramIsACopyOfItsText) {
  AddThread(20, 20, 1, "main",
            "1000-2000 r--p 00000000 08:01 7  /a\n"
            "2000-4000 r-xp 00000000 00:0f 99 /anon_hugepage (deleted)\n"
            "4000-5000 r--p 00003000 08:01 7  /a\n"
            "5000-6000 r-xp 00000000 00:00 0\n"
            "6000-7000 r-xp 00001000 08:01 8  /b\n"
            "7000-8000 r-xp 00000000 00:00 0\n"
            "9000-a000 rw-p 00003000 08:01 8  /b\n");
  ASSERT_TRUE(ExistingState(procfs_, attr_, {PerfTime{5}}, out_).AddProcess(20));
  EXPECT_THAT(Described(),
              ElementsAre("comm 20 main", "map 20 2000+2000@1000 /a", "map 20 5000+1000@0 //anon",
                          "map 20 6000+1000@1000 /b", "map 20 7000+1000@2000 /b"));
}

TEST_F(ExistingStateTest, ALaterReadingHasNoForks) {
  AddThread(20, 20, 1, "main", "1000-2000 rw-p 00000000 00:00 0  [heap]\n");
  ASSERT_TRUE(ExistingState(procfs_, attr_, {PerfTime{5}, true}, out_).AddProcess(20));
  EXPECT_THAT(Described(), ElementsAre("comm 20 main", "map 20 1000+1000@0 [heap]"));
}

TEST_F(ExistingStateTest, TheKernelHasTextAndModules) {
  dir_.Write("kallsyms",
             "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffff81000180 t next\n");
  dir_.Write("modules", "ext4 4096 1 - Live 0xffffffffc0001000\n");
  ASSERT_TRUE(ExistingState(procfs_, attr_, {}, out_).AddKernel());
  EXPECT_THAT(
      Described(),
      ElementsAre("map -1 ffffffff81000000+3f000000@ffffffff81000000 [kernel.kallsyms]_text",
                  "map -1 ffffffffc0001000+1000@0 [ext4]"));
  EXPECT_EQ(LocateKernelSymbol(procfs_, "schedule")->size, 0x80U);

  dir_.Write("kallsyms", "0000000000000000 T _text\n");
  EXPECT_THAT(ExistingState(procfs_, attr_, {}, out_).AddKernel().error().message,
              HasSubstr("kptr_restrict"));
}

TEST_F(ExistingStateTest, AFamilyIsAllDescendants) {
  for (const auto& [pid, parent] : {std::pair{10, 1}, {11, 10}, {12, 1}, {5, 11}})
    AddThread(pid, pid, parent, "x");
  EXPECT_THAT(procfs_.Family({10}), ElementsAre(10, 11, 5));
}

TEST_F(ExistingStateTest, AUnitIsFoundOnlyUnderSlices) {
  for (const char* folder :
       {"", "system.slice", "system.slice/a.service", "system.slice/a.service/b.service"}) {
    dir_.Write(fmt::format("cg/{}/cgroup.procs", folder),
               fmt::format("{}\n", std::string_view(folder).size()));
  }
  dir_.Write("self/mounts", "none " + dir_ / "cg" + " cgroup2 rw 0 0\n");
  const std::string root = *FindCgroupRoot(procfs_);
  EXPECT_EQ(*FindUnitCgroup(root, "a"), root + "/system.slice/a.service");
  EXPECT_THAT(FindUnitCgroup(root, "b").error().message, HasSubstr("b.service is not running"));
  EXPECT_THAT(ProcessesInCgroup(*FindCgroup(root, "/system.slice/a.service")), ElementsAre(22, 32));
}

}  // namespace
}  // namespace auxreel

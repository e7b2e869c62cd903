// The kernel's code, from a real /proc/kcore.

#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "decoder/archive/stored_files.h"
#include "decoder/program/elf_file.h"
#include "proto/perfdata/replay.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using KernelCodeTest = GuestTest;

TEST_F(KernelCodeTest, ACaptureCarriesWhatPerfReadsFromKcore) {
  Run("auxreel capture -e intel_pt/branch=0/ -e cpu-clock:k -F 200 -- workload getppid=3000");
  // Lines of an address, a name and bytes. Modules are left out: here perf has no names for them.
  const std::string core_kernel = " | grep -v ^ffffffffc";
  Run("perf script --no-itrace -F ip,sym,insn | sed -n 's/^ *\\(ffff[^ ]* [^ ]*\\) *insn:/\\1/p'" +
      core_kernel + " >perfs");
  const std::size_t samples = Lines(Run("cat perfs")).size();
  ASSERT_GT(samples, 3);

  // Under another host name, this kernel's own files are not consulted.
  Run("unshare -u sh -c 'hostname elsewhere; auxreel decode perf.data --itrace=e --insn --format "
      "jsonl' | "
      R"x(jq -r 'select(.event == "cpu-clock:k") | "\(.ip[2:]) \(.sym)\(.insn | gsub("(?<b>..)"; " \(.b)"))"')x" +
      core_kernel + " >ours");
  EXPECT_EQ(Run("cut -d' ' -f1,3- ours"), Run("cut -d' ' -f1,3- perfs"));

  // Some functions have several names, and perf may pick another.
  EXPECT_GT(Lines(Run("grep -xFf perfs ours")).size(), samples * 3 / 4);
}

// A second after the last event has closed, the kernel patches a key in __schedule() back, and no
// record says so.
TEST_F(KernelCodeTest, TheCodeIsThatOfTheTraceAlthoughTheKernelPatchesItAfterwards) {
  const auto patched_back = [] { Run("sleep 2"); };
  patched_back();
  Run("auxreel capture -a -e intel_pt// --aux-size 32M -- workload nap=10 work=10");
  patched_back();
  ExpectWholeCapture(10);
}

// The recorder is traced too, while it copies its own code and that of its libraries.
TEST_F(KernelCodeTest, CopyingCodeCostsNoTrace) {
  const Outcome capture = Must("auxreel capture -a -e intel_pt// -- workload sleep=5000");
  EXPECT_THAT(capture.err, testing::HasSubstr("nothing lost"));
}

TEST_F(KernelCodeTest, AModulesCodeIsCarriedAndItsDataIsNot) {
  // The host's files come through the module 9p.
  Run("auxreel capture -e intel_pt//k -- ls /usr/share/misc");
  const std::string decoded =
      Run("unshare -u sh -c 'hostname elsewhere; auxreel decode perf.data --itrace=ce' >calls; "
          "grep -m1 'v9fs_.*\\[9p\\]' calls; grep gap: calls || true");
  EXPECT_THAT(decoded, testing::AllOf(testing::HasSubstr("v9fs_"),
                                      testing::Not(testing::HasSubstr("gap:"))));

  const auto replay = ReplaySource::Open("perf.data").value();
  const UniqueFd core =
      MakeStoredFiles({.attachments = replay->attachments()})->OpenKernelFile("kcore").value();
  const LoadSegments segments = ElfFile::Open(core.get()).value().Loads();
  std::size_t variables = 0;
  for (const std::string& line :
       Lines(Run("grep -E ' [bBdD] .*\\[|D init_task$' /proc/kallsyms"))) {
    const auto offset = segments.OffsetOf(ParseUnsigned(line.substr(0, 16), 16).value());
    if (!offset) continue;
    ++variables;
    ASSERT_EQ(ReadRange(core.get(), *offset, 8), Bytes(8)) << line;
  }
  EXPECT_GT(variables, 100);
}

TEST_F(KernelCodeTest, KernelSamplesKeepTheirNamesWithoutAllOfKallsyms) {
  Run("auxreel capture -e cpu-clock:k -g -F 200 -- workload getppid=20000");
  const std::string here = Run("auxreel decode perf.data");
  EXPECT_THAT(here, testing::HasSubstr("do_syscall_64"));
  EXPECT_EQ(
      Run("unshare -m sh -c 'mount --bind /dev/null /proc/kallsyms; auxreel decode perf.data'"),
      here);
  Run("auxreel decode perf.data --format perf --no-code -o bare.data");
  EXPECT_LT(std::filesystem::file_size("perf.data"),
            std::filesystem::file_size("bare.data") + 100'000);
}

}  // namespace
}  // namespace auxreel::test

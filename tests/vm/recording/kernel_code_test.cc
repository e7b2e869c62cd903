// The kernel's code, from a real /proc/kcore.

#include "tests/vm/recording/guest.h"

namespace auxreel::test {
namespace {

using KernelCodeTest = GuestTest;

TEST_F(KernelCodeTest, ACaptureCarriesWhatPerfReadsFromKcore) {
  Run("auxreel capture -e intel_pt// -e cpu-clock:k -F 200 -- dd if=/dev/zero of=/dev/null bs=1 "
      "count=50000");
  const std::string expected = Run(
      "perf script --no-itrace -F ip,sym,insn | sed -n 's/^ *\\(ffff[^ ]* [^ ]*\\) *insn:/\\1/p'");
  ASSERT_THAT(Lines(expected), testing::SizeIs(testing::Gt(3)));

  // Under another host name, this kernel's own files are not consulted.
  Run("unshare -u sh -c 'hostname elsewhere; auxreel decode perf.data --insn --format jsonl' | "
      R"x(jq -r 'select(.event == "cpu-clock:k") | "\(.ip[2:]) \(.sym)\(.insn | gsub("(?<b>..)"; " \(.b)"))"' >ours)x");
  EXPECT_EQ(Run("cat ours"), expected);
}

}  // namespace
}  // namespace auxreel::test

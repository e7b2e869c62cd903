// The kernel's code, from a real /proc/kcore.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using KernelCodeTest = GuestTest;

TEST_F(KernelCodeTest, ACaptureCarriesWhatPerfReadsFromKcore) {
  Run("auxreel capture -e intel_pt// -e cpu-clock:k -F 200 -- dd if=/dev/zero of=/dev/null bs=1 "
      "count=50000");
  // Lines of an address, a name and bytes. Modules are left out: here perf has no names for them.
  const std::string core_kernel = " | grep -v ^ffffffffc";
  Run("perf script --no-itrace -F ip,sym,insn | sed -n 's/^ *\\(ffff[^ ]* [^ ]*\\) *insn:/\\1/p'" +
      core_kernel + " >perfs");
  const std::size_t samples = Lines(Run("cat perfs")).size();
  ASSERT_GT(samples, 3);

  // Under another host name, this kernel's own files are not consulted.
  Run("unshare -u sh -c 'hostname elsewhere; auxreel decode perf.data --insn --format jsonl' | "
      R"x(jq -r 'select(.event == "cpu-clock:k") | "\(.ip[2:]) \(.sym)\(.insn | gsub("(?<b>..)"; " \(.b)"))"')x" +
      core_kernel + " >ours");
  EXPECT_EQ(Run("cut -d' ' -f1,3- ours"), Run("cut -d' ' -f1,3- perfs"));

  // Some functions have several names, and perf may pick another.
  EXPECT_GT(Lines(Run("grep -xFf perfs ours")).size(), samples * 3 / 4);
}

}  // namespace
}  // namespace auxreel::test

// The trace of every CPU with the kernel's side: retpolines, return thunks, PTI and all.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

class WholeSystemTest : public GuestTest, public testing::WithParamInterface<int> {};

TEST_P(WholeSystemTest, ItIsTheTruePath) {
  ASSERT_THAT(Run("cat /sys/devices/system/cpu/vulnerabilities/spectre_v2"),
              testing::HasSubstr("Retpolines"));
  const int cpus = GetParam();
  for (int cpu = cpus; cpu < CpuCount(); ++cpu) SetOnline(cpu, false);
  Run("auxreel capture -a -e intel_pt// --aux-size 32M -- workload threads=1 tour=500 signal "
      "bursts=2");
  EXPECT_THAT(ExpectWholeCapture(2 * (500 * cpus + 2 * 50)).by_cpu, testing::SizeIs(cpus));
}

INSTANTIATE_TEST_SUITE_P(Cpus, WholeSystemTest, testing::Values(2, 4),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace auxreel::test

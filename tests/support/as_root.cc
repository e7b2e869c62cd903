#include "tests/support/as_root.h"

#include <unistd.h>

#include <filesystem>

#include <gtest/gtest.h>

#include "tests/support/process.h"

namespace auxreel::test {

bool RanAgainAsRoot() {
  if (geteuid() == 0) return false;
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  const Outcome outcome =
      Shell("sudo '" + std::filesystem::read_symlink("/proc/self/exe").string() +
            "' --gtest_filter=" + test->test_suite_name() + "." + test->name());
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  return true;
}

}  // namespace auxreel::test

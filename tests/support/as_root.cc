#include "tests/support/as_root.h"

#include <unistd.h>

#include <filesystem>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/support/process.h"

namespace auxreel::test {

std::string AsRoot(const std::string& command) {
  if (geteuid() == 0) return command;
  return fmt::format(R"(sudo env "PATH=$PATH" {} {})", kInstrumentVariables, command);
}

bool RanAgainAsRoot() {
  if (geteuid() == 0) return false;
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  Must(AsRoot(fmt::format("'{}' --gtest_filter={}.{}",
                          std::filesystem::read_symlink("/proc/self/exe").string(),
                          test->test_suite_name(), test->name())));
  return true;
}

}  // namespace auxreel::test

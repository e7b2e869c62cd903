#pragma once

#include <string>
#include <vector>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

// Builds and records programs in a folder of its own.
class NamesTest : public ::testing::Test {
 protected:
  Outcome Run(const std::string& command) {
    return Must(fmt::format("set -e; cd {0}; export HOME={0}; unset DEBUGINFOD_URLS; {1}",
                            folder.path(), command));
  }

  // Of perf.data, each with its cost after a space.
  std::vector<std::string> Stacks(const std::string& options = "") {
    return Lines(Run("auxreel export perf.data --format folded " + options).out);
  }

  TempDir folder;
};

}  // namespace auxreel::test

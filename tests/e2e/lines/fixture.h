// The tests here build their programs themselves, since flags and sources are what they are about.
#pragma once

#include <string>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

class LinesTest : public ::testing::Test {
 protected:
  // In the test's folder, with the sources of the programs in $S.
  Outcome Try(const std::string& command) {
    return Shell(fmt::format("set -e; cd {0}; export HOME={0} S={1}; {2}", folder.path(),
                             SourcePath("tests/e2e/lines/programs"), command));
  }

  std::string Run(const std::string& command) {
    const Outcome outcome = Try(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
    return outcome.out;
  }

  // Copies a source, builds it as ./program, and traces that into perf.data.
  void Trace(const std::string& compiler, const std::string& source,
             const std::string& arguments = "") {
    Run(fmt::format("cp $S/{1} .; {0} -o program {1}; auxreel capture --emulate -- ./program {2}",
                    compiler, source, arguments));
  }

  // The number of the line that ends in the comment "// `mark`".
  std::string LineOf(const std::string& source, const std::string& mark) {
    return std::string(
        Trim(Run(fmt::format("grep -n '// {}$' $S/{} | cut -d: -f1", mark, source))));
  }

  TempDir folder;
};

}  // namespace auxreel::test

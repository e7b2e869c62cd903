#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/e2e/daemon/clients.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// The first block of this language on a page of the manual.
std::string CodeBlock(const std::string& page, const std::string& language) {
  const std::string text = ReadFile(SourcePath("docs/" + page)).value();
  const std::size_t start = text.find('\n', text.find("```" + language)) + 1;
  return text.substr(start, text.find("```", start) - start);
}

class Installed : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(
        daemon_.Run(fmt::format("cmake --install {} --prefix $PWD/usr", BuildPath(""))).status, 0);
  }

  TempDir dir_;
  Daemon daemon_{dir_, fmt::format("[recording.api]\nemulate = ['{}', '3']\nitrace = 'cre'\n"
                                   "start = 'on-subscribe'",
                                   Ticker())};
};

TEST_F(Installed, TheClientsOfTheManualWork) {
  if (kSanitized) GTEST_SKIP() << "this build's library does not link without its sanitizers";
  dir_.Write("client.py", CodeBlock("protocol.md", "python"));
  dir_.Write("client.cc", CodeBlock("protocol.md", "cpp"));
  dir_.Write("batches.cc", CodeBlock("protocol.md", "cpp batches.cc"));
  dir_.Write("CMakeLists.txt", CodeBlock("protocol.md", "cmake"));
  const Outcome built =
      daemon_.Run("cmake -G Ninja -B out -DCMAKE_PREFIX_PATH=$PWD/usr && ninja -C out");
  ASSERT_EQ(built.status, 0) << built.out << built.err;
  for (const char* client : {"/usr/bin/python3 client.py", "out/client", "out/batches"}) {
    const Outcome outcome = daemon_.Run(client);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(CountOf(outcome.out, "burst calls tick\n"), 3) << client;
  }
}

TEST_F(Installed, TheProgramsFindTheEmulatorAndHaveManPagesAndCompletion) {
  EXPECT_EQ(daemon_.Run("usr/bin/auxreel capture --emulate -- true").status, 0);
  EXPECT_THAT(daemon_.Run("cat usr/share/man/man1/auxreel-stream.1 usr/share/man/man8/*").out,
              AllOf(HasSubstr("\\-\\-symbol NAME"), HasSubstr("\\-\\-check\\-config")));
  const auto complete = [&](std::string_view words) {
    return daemon_
        .Run(
            fmt::format(". usr/share/bash-completion/completions/auxreel; COMP_WORDS=({}); "
                        "COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _auxreel; echo ${{COMPREPLY[*]}}",
                        words))
        .out;
  };
  EXPECT_EQ(complete("auxreel sta"), "start status\n");
  EXPECT_EQ(complete("auxreel capture --emu"), "--emulate\n");
  EXPECT_EQ(complete("auxreel status --format p"), "prometheus\n");
  EXPECT_EQ(complete("auxreeld --ch"), "--check-config\n");
}

}  // namespace
}  // namespace auxreel::test

// Files that earlier releases wrote open whole.
#include <filesystem>

#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

TEST(Released, EveryFileGivesTheSamplesThatItsReleaseGave) {
  const auto folder = CorpusPath("released-0.1.0");
  if (!folder) GTEST_SKIP() << kNoCorpus;
  std::size_t files = 0;
  for (const std::string& name : ListFolder(*folder)) {
    if (name.ends_with(".tsv")) continue;
    ++files;
    const std::string expected =
        ReadFile(fmt::format("{}/{}.samples.tsv", *folder, name.substr(0, name.find('.')))).value();
    const Outcome decoded = Shell(fmt::format(
        R"(auxreel decode {}/{} --format jsonl | )"
        R"(jq -r 'select(.type == "sample") | [.event, .time, .tid, .ip, .addr] | @tsv')",
        *folder, name));
    EXPECT_EQ(decoded.status, 0) << name << ": " << decoded.err;
    EXPECT_EQ(Difference(Lines(decoded.out), Lines(expected)), "") << name;
  }
  EXPECT_GE(files, 5);
}

}  // namespace
}  // namespace auxreel::test

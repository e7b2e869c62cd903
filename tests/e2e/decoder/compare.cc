#include "tests/e2e/decoder/compare.h"

#include <algorithm>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

std::vector<std::string> Output(const std::string& command) { return Lines(Must(command).out); }

static void ExpectSameLines(const std::vector<std::string>& ours,
                            const std::vector<std::string>& perfs, std::size_t at_least) {
  EXPECT_GE(perfs.size(), at_least);
  EXPECT_EQ(Difference(ours, perfs), "");
}

void ExpectSameSamples(const std::string& file, const Comparison& how) {
  SCOPED_TRACE(how.letters);
  const TempDir dir;
  const std::string print = fmt::format("perf script --ns -F {}", how.fields);
  // One line an event, without the names of frames. perf sorts our samples by time and not its own,
  // so the order is left to ExpectSameFlags().
  const std::string tidy =
      R"(awk '/^\t/ { printf " %s", $1; next } NF { printf "\n%s", $0 } END { print "" }' | )"
      R"(sed -E 's/(branches|instructions):[ukhHG]+:/\1:/; s/ +/ /g' | LC_ALL=C sort)";
  ExpectSameLines(
      Output(fmt::format("auxreel decode {0} --itrace={1} --format perf -o {2} && {3} -i {2} | {4}",
                         file, how.letters, dir / "out", print, tidy)),
      Output(fmt::format("{} -i {} --itrace={} | {}", print, file, how.letters, tidy)),
      how.at_least);
}

void ExpectSameFlags(const std::string& file, const std::string& letters, bool ipc) {
  SCOPED_TRACE(letters);
  const std::string tidy =
      R"(sed -E 's/ +/ /g; s/ [^ ]+ \([[/][^)]*\)//g; s/^(.* )?(branches|instructions|transactions)(:[ukhHG]+)?://; s/\s+$//')";
  ExpectSameLines(
      Output(fmt::format(
          "auxreel decode {} --itrace={} {} | grep -v ' gap: ' | grep -v ' cycles: ' | {}", file,
          letters, ipc ? "--ipc" : "", tidy)),
      Output(fmt::format(
          "perf script -i {} --itrace={} -F event,flags,ip,addr{} | grep -v 'cycles: ' | {}", file,
          letters, ipc ? ",ipc" : "", tidy)),
      1);
}

}  // namespace auxreel::test

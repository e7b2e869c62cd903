// `latency` without a trace.

#include <set>
#include <sstream>

#include "proto/wire/value.h"
#include "tests/e2e/triggers/fixture.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

class LiveLatency : public FlightTest {
 protected:
  // Once the file in its argument exists, it makes 10,000 calls, of which 1% sleep. It prints how
  // many of them it found to take 4 ms, and their sum.
  void SetUp() override {
    FlightTest::SetUp();
    dir_.Write("app.c", R"(
        #include <stdio.h>
        #include <time.h>
        #include <unistd.h>
        __attribute__((noipa)) void nothing(void) {}
        __attribute__((noipa)) int serve(int n) { return n % 100 == 0 ? usleep(5000) + 1 : 0; }
        __attribute__((noipa)) void never(void) { puts(""); puts(""); }
        long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
        int main(int count, char **words) {
          long slow = 0, sum = 0;
          fputs("ready", stderr);
          while (count > 1 && access(words[1], F_OK) != 0) usleep(10000);
          for (int n = 0; n < 10000; ++n) {
            long start = now();
            serve(n);
            long took = now() - start;
            slow += took > 4000000, sum += took;
            nothing();
          }
          fprintf(stderr, " %ld %ld", slow, sum);
        })");
    Must(fmt::format("cd {}; gcc -O2 -fcf-protection=none app.c -o app", dir_.path()));
  }

  void Start() {
    program_.emplace(fmt::format("exec {} {}", app_, dir_ / "go"));
    ASSERT_TRUE(Says(*program_, "ready"));
  }

  Outcome Latency(const std::string& options) {
    return Shell(AsRoot("auxreel latency " + options));
  }

  std::string app_ = dir_ / "app";
};

TEST_F(LiveLatency, CountsEveryCallOfAProcessAndFindsTheSlowOnes) {
  Start();
  Process latency(
      AsRoot(fmt::format("auxreel latency -p {} --func serve --format json", program_->pid())));
  ASSERT_TRUE(Says(latency, "armed"));
  Go();
  std::uint64_t own_slow = 0;
  std::uint64_t own_sum = 0;
  std::istringstream(program_->Wait().err.substr(5)) >> own_slow >> own_sum;
  const auto found = ParseJson(latency.Wait().out).value();

  EXPECT_EQ(found["calls"].number(), 10'000);
  EXPECT_EQ(found["incomplete_calls"].number(), 0);
  EXPECT_LT(found["p90_ns"].number(), 1'000'000);
  EXPECT_GE(found["p999_ns"].number(), 5'000'000);
  // On a busy host, a call that does not sleep may be slow too.
  if (own_slow == 100) {
    EXPECT_LT(found["p99_ns"].number(), 5'000'000);
  }
  std::uint64_t slow = 0;
  for (const auto& bar : found["histogram"].items) {
    if (bar["from_ns"].number() > 4'000'000) slow += bar["calls"].number();
  }
  EXPECT_GE(slow, 100);
  EXPECT_LE(slow, own_slow);
  EXPECT_GE(found["total_ns"].number(), 500'000'000);
  EXPECT_LE(found["total_ns"].number(), own_sum);
}

TEST_F(LiveLatency, HasTheKeysThatATraceGives) {
  const auto keys = [](const Outcome& outcome) {
    std::set<std::string> names;
    const auto document = ParseJson(outcome.out).value();
    for (const auto& item : document.items) names.insert(item.key);
    EXPECT_EQ(document["calls"].number(), 10'000);
    return names;
  };
  Must(fmt::format("auxreel capture --emulate -o {} -- {}", dir_ / "trace", app_));
  EXPECT_EQ(keys(Latency("--func nothing --format json -- " + app_)),
            keys(Must("auxreel latency --func nothing --format json " + dir_ / "trace")));
}

TEST_F(LiveLatency, RefusesClearly) {
  Start();
  const auto refusal = [&](const std::string& options, int status) {
    const Outcome outcome = Latency(options);
    EXPECT_EQ(outcome.status, status) << options << outcome.err;
    return outcome.err;
  };
  const std::string target = fmt::format(" -p {}", program_->pid());
  EXPECT_THAT(refusal("--func never --duration 100ms" + target, 1), HasSubstr("was not called"));
  EXPECT_THAT(refusal("--func serv" + target, 1), HasSubstr("Did you mean 'serve'?"));
  EXPECT_THAT(refusal("--func serve", 2), HasSubstr("nothing to time"));
  EXPECT_THAT(refusal("--func serve --from 1s" + target, 2), HasSubstr("--from is for a file"));
  EXPECT_THAT(refusal("perf.data --func serve --duration 1s", 2), HasSubstr("not for a file"));

  const Outcome without_bpf = Shell(AsRoot(fmt::format(
      "setpriv --bounding-set=-sys_admin,-bpf --inh-caps=-all auxreel latency --func serve -- {}",
      app_)));
  EXPECT_EQ(without_bpf.status, 1);
  EXPECT_THAT(without_bpf.err, testing::Not(HasSubstr("ready")));
}

}  // namespace
}  // namespace auxreel::test

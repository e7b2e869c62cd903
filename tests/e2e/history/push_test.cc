#include <csignal>
#include <memory>

#include "tests/e2e/history/fixture.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The parameter is the protocol. store.py describes the store's answers and its log.
class Push : public InFolder, public ::testing::WithParamInterface<std::string> {
 protected:
  // On the port of the one before, if there was one.
  void StartStore(std::string_view answers = "") {
    store_.reset();
    store_ = std::make_unique<Process>(Here(fmt::format(
        "exec python3 -B {} port log {}", SourcePath("tests/e2e/history/store.py"), answers)));
    ASSERT_TRUE(Says(*store_, "listening"));
  }
  void StopStore() {
    store_->Signal(SIGTERM);
    store_->Wait();
  }

  [[nodiscard]] static std::string To(std::string_view scheme = "http") {
    return fmt::format(" --to {}://127.0.0.1:$(cat port) --protocol {} ", scheme, GetParam());
  }

  // Of the list of all requests so far.
  [[nodiscard]] std::string Log(std::string_view query) const {
    return Run(fmt::format("jq -sc '{}' log", query));
  }
  [[nodiscard]] bool HasRequests(std::uint64_t count) const {
    return WaitUntil([&] { return Number("wc -l <log") >= count; });
  }

  void Trace() const {
    Build("app");
    Run("auxreel capture --emulate -- ./app 3");
  }

 private:
  std::unique_ptr<Process> store_;
};

TEST_P(Push, AFileArrivesWithItsTotalsLinesAndLabels) {
  Trace();
  StartStore();
  folder.Write(
      "headers",
      "\xef\xbb\xbf# Saved on Windows.\r\nAuthorization: Bearer s3cret\r\n\r\nX-Scope-OrgID:7");
  Run("auxreel push perf.data --header-file headers --label 'a=x y&z=%41#é' --label 'b=1,2}{' "
      "--label service=api" +
      To());
  EXPECT_EQ(Log("map([.totals.cpu, .own.cpu.parse, .own.calls.parse, .totals.wall])"),
            Run("auxreel report perf.data --format json | jq -c '.events[0] | "
                "[[.total, (.functions[] | select(.name == \"parse\") | .self, .calls), null]]'"));
  EXPECT_EQ(Log(R"(.[0] | [.labels.a, .labels.b, .labels."service.name" // .labels.__name__,
                           .headers.Authorization, .headers."X-Scope-OrgID"])"),
            R"(["x y&z=%41#é","1,2}{","api","Bearer s3cret","7"])");
  EXPECT_EQ(Log(".[0].path"),
            GetParam() == "otlp" ? R"("/v1development/profiles")" : R"("/ingest")");
  EXPECT_THAT(
      Log(".[0] | [.files, .build_ids]"),
      AllOf(HasSubstr("/app.c"), HasSubstr(Run("readelf -n app | sed -n 's/.*Build ID: //p'"))));
}

TEST_P(Push, EachEventHasSampleTypesOfItsOwn) {
  if (RanAgainAsRoot()) return;
  Build("app");
  Run("auxreel capture -e page-faults,cpu-clock,task-clock -- ./app 10000");
  StartStore();
  Run("auxreel push perf.data --label service_name=api" + To());
  EXPECT_EQ(Log("map(.totals | keys)"),
            R"([["page_faults","page_faults_samples"],["cpu","samples"],)"
            R"(["task_clock","task_clock_samples"]])");
  EXPECT_EQ(Log("map(.totals) | add | [.page_faults, .cpu, .task_clock]"),
            Run("auxreel report perf.data --format json | jq -c '.events | map(.total)'"));
  EXPECT_EQ(
      Log(R"(map([.start, .labels."service.name" // .labels.__name__]) | unique | map(.[1]))"),
      R"(["api"])");
}

TEST_P(Push, ALargeProfileGoesInPartsWithinTheLimits) {
  folder.Write("app.c",
               "void B(int); void A(int n) { if (n) A(n - 1), B(n - 1); }\n"
               "void B(int n) { if (n) A(n - 1), B(n - 1); }\n"
               "void Deep(int n) { if (n) Deep(n - 1); }\n"
               "int main() { A(14); Deep(1010); }\n");
  Run("gcc app.c -o app; auxreel capture --emulate -- ./app");
  StartStore();
  EXPECT_THAT(Try("auxreel push perf.data" + To()).err, HasSubstr("lost the callers beyond 1,000"));
  EXPECT_EQ(Log("[length > 2, (map(.start) | unique | length) == length, all(.stacks <= 16000 and "
                ".bytes <= 4194304), (map(.deepest) | max)]"),
            "[true,true,true,1000]");
  EXPECT_EQ(Log("map(.totals.calls) | add"),
            Run("auxreel report perf.data --cost count --format json | jq '.events[0].total'"));
}

TEST_P(Push, NoIntervalIsMissedAndOnlyOneInFlightIsSentTwice) {
  if (RanAgainAsRoot()) return;
  Build("app");
  const Process service(Here("while ./app 1000; do sleep 0.02; done"));
  const std::string config = Profiled(service.pid());
  auto daemon = std::make_unique<Daemon>(folder, config);
  ASSERT_TRUE(daemon->Reaches("api", "running"));
  StartStore();
  StopStore();

  // Nobody listens; then the store is busy, too slow, and hangs up.
  auto push = std::make_unique<Process>(Here("exec auxreel push api --timeout 1s" + To()));
  ASSERT_TRUE(Says(*push, "did not answer"));
  StartStore("200 429:1 200 hang 200 drop 503 200");
  ASSERT_TRUE(HasRequests(9));
  EXPECT_EQ(Log(".[2].at - .[1].at >= 1"), "true");
  push->Signal(SIGTERM);
  EXPECT_EQ(push->Wait().status, 0);

  // It is killed while the store has a request.
  const std::uint64_t so_far = Number("wc -l <log");
  StartStore("hang");
  push = std::make_unique<Process>(Here("exec auxreel push api --timeout 1h" + To()));
  ASSERT_TRUE(HasRequests(so_far + 1));
  ExpectError("push api" + To(), 1, "another push");
  push->Signal(SIGKILL);
  push->Wait();

  // The daemon restarts under it.
  push = std::make_unique<Process>(Here("exec auxreel push api" + To()));
  ASSERT_TRUE(HasRequests(so_far + 2));
  daemon->process().Signal(SIGTERM);
  daemon->process().Wait();
  ASSERT_TRUE(Says(*push, "waiting for the daemon"));
  daemon = std::make_unique<Daemon>(folder, config);
  ASSERT_TRUE(WaitUntil([&] { return daemon->StatusOf("api")["samples"].number() > 20; }));
  Run("auxreel stop api");

  const std::string total =
      Run("auxreel report --recording api --format json | jq '.events[0].total'");
  const std::string taken = "map(select(.answer == \"200\"))";
  EXPECT_TRUE(WaitUntil([&] {
    return Try("jq -s '" + taken + " | map(.totals.cpu) | add' log").out == total + "\n";
  }));
  EXPECT_EQ(Log(taken + " | map(.start) | . == unique"), "true");
  EXPECT_EQ(Log("map(.error | values)"), "[]");
}

TEST_P(Push, ItTriesAgainOnlyWhereThatCanHelp) {
  Build("app");
  const Daemon daemon(
      folder,
      fmt::format(
          "[recording.api]\nemulate = ['{}', '3']\nprofile = '24h'\nlabels = {{own = 'x'}}\n",
          folder / "app"));
  ASSERT_TRUE(daemon.Reaches("api", "ended"));
  folder.Write("headers", "Authorization: Bearer s3cret\n");
  const std::string push = "auxreel push api --once --header-file headers" + To();
  StartStore("login tls-only grpc 401 400");
  Run("cp app api");  // A program of that name is not what is meant.

  // Wrong settings lose nothing, and a profile that is rejected is not sent again.
  EXPECT_THAT(Try(push + "$(seq -f '--label a%g=1' 20)").err, HasSubstr("one label too many"));
  EXPECT_THAT(Try(push).err, HasSubstr("a web page"));
  EXPECT_THAT(Try(push).err, HasSubstr("https://"));
  EXPECT_THAT(Try(push).err, HasSubstr("gRPC"));
  const Outcome refused = Try(push);
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("401"), Not(HasSubstr("s3cret"))));
  EXPECT_THAT(Try(push).err, HasSubstr("1 rejected"));
  EXPECT_THAT(Try(push).err, HasSubstr("sent 0 profiles"));
  EXPECT_EQ(Log("[length, (map(.start) | unique | length)]"), "[5,1]");
  EXPECT_THAT(Try(push + "--state other --max-age 1ms").err, HasSubstr("1 missed"));

  if (GetParam() != "otlp") return;
  StartStore("partial 500");
  ExpectError("push state/api" + To(), 1, "too old");
  ExpectError("push state/api" + To(), 1, "500");
  EXPECT_EQ(Log("length"), "7");
}

TEST_P(Push, ItsNoteOutlastsAFirstOutageAndAFullDisk) {
  if (RanAgainAsRoot()) return;
  Trace();
  const Daemon daemon(folder, "");
  Run("mkdir -p state/api/profiles; for n in 1 2 3; do auxreel export perf.data --format pprof -o "
      "state/api/profiles/0000000$n-$(date -ud \"$((245 - 60 * n)) minutes ago\" "
      "+%Y%m%dT%H%M%S).000Z-600000ms.pb.gz;"
      "done");
  StartStore("200 401");
  const std::string push = "auxreel push api --once" + To();

  // The last profile reaches into the first start's hour, so Pyroscope has not missed it.
  EXPECT_THAT(Try(push + "--state first").err,
              HasSubstr(GetParam() == "otlp" ? "sent 1 profile" : "0 missed"));
  if (GetParam() != "otlp") return;

  // How far back to go is settled once, even if nothing can be sent then.
  EXPECT_THAT(Try(push + "--since -4h").err, HasSubstr("401"));
  EXPECT_THAT(Try(push).err, HasSubstr("sent 3 profiles"));

  // With no room for a note nothing is sent. A note that is there needs no more room.
  const Outcome full =
      Try(fmt::format("mkdir disk; unshare -m sh -c 'mount -t tmpfs -o size=8k none disk; date -d "
                      "-4hours +@%s >disk/old;"
                      "cat /dev/zero >disk/rest; {0} --state disk/new; {0} --state disk/old'",
                      push));
  EXPECT_THAT(full.err, AllOf(HasSubstr("disk/new: No space left"), HasSubstr("sent 3 profiles")));
  EXPECT_EQ(Log("length"), "8");
  ExpectError("push api --state app.c" + To(), 1, "not a file that push has written");
}

TEST_P(Push, ItChecksCertificatesAndItsArguments) {
  Trace();
  Run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=store "
      "-addext subjectAltName=IP:127.0.0.1 -keyout key -out cert 2>&1; cat key cert >both");
  StartStore("--tls both");
  ExpectError("push perf.data" + To("https"), 1, "is not trusted");
  ExpectError("push perf.data --ca-file cert --protocol otlp --to https://localhost:$(cat port)", 1,
              "is not trusted");
  EXPECT_EQ(Log("length"), "0");
  Run("auxreel push perf.data --ca-file cert" + To("https"));
  EXPECT_EQ(Log("length"), "1");

  StopStore();
  folder.Write("headers", "Bearer s3cret\n");
  ExpectError("push perf.data --retry-for 1ms" + To(), 1, "did not answer");
  ExpectError("push perf.data" + To("ftp"), 2, "'ftp://127.0.0.1");
  ExpectError("push perf.data --label $'a=1\\r\\nX: y'" + To(), 2, "the label 'a'");
  ExpectError("push perf.data --label a" + To(), 2, "'a' is not a label");
  ExpectError("push nothing.data" + To(), 1, "nothing.data");
  for (const std::string& arguments :
       {"--header-file headers" + To(),
        std::string("--protocol otlp --to http://me:s3cret@127.0.0.1:$(cat port)")}) {
    const Outcome outcome = Try("auxreel push perf.data " + arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, Not(HasSubstr("s3cret")));
  }
}

INSTANTIATE_TEST_SUITE_P(Protocols, Push, ::testing::Values("otlp", "pyroscope"),
                         [](const auto& protocol) { return protocol.param; });

TEST(StartUp, NoProgramLinksLibcurl) {
  EXPECT_THAT(Must("ldd $(which auxreel auxreeld)").out,
              AllOf(HasSubstr("libc.so"), Not(HasSubstr("libcurl")), Not(HasSubstr("libssl"))));
}

}  // namespace
}  // namespace auxreel::test

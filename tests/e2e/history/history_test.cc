#include "tests/e2e/history/fixture.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class History : public InFolder {
 protected:
  [[nodiscard]] std::string Now() const { return "@" + Run("date +%s.%N"); }

  [[nodiscard]] bool HasSamples(const std::string& arguments, std::uint64_t count) const {
    return WaitUntil([&] {
      return Number("auxreel report --format json " + arguments + " | jq .coverage.samples") >=
             count;
    });
  }

  // "name calls self total" of each of the program's functions, sorted.
  [[nodiscard]] std::string Rows(const std::string& arguments) const {
    return Run(
        "auxreel report --format json " + arguments +
        R"sh( | jq -r '.events[0].functions[] | select(.dso // "" | endswith("/app")) | "\(.name) \(.calls) \(.self) \(.total)"' | sort)sh");
  }
};

TEST_F(History, ARedeployIsNamedAndComparedAfterBothProgramsAreGone) {
  if (RanAgainAsRoot()) return;
  Build("app", 1000, "old_feature");
  Build("next", 6000, "new_feature");
  // It deploys between two runs. During an exec, the kernel would name the file "app (deleted)".
  Process service(Here("until [ -e stop ]; do ./app 5000; [ ! -e new ] || mv new app; done"));
  const Daemon daemon(folder,
                      Profiled(service.pid(), "labels = {service = 'api', k8s.pod = 'a b'}"));
  ASSERT_TRUE(HasSamples("--recording api", 500));

  // An interval counts by its middle, so each period keeps one away from the deploy.
  const auto pass_an_interval = [&] {
    const std::string count = "ls state/api/profiles | wc -l";
    const std::uint64_t before = Number(count);
    return WaitUntil([&] { return Number(count) > before + 2; });
  };
  const std::string before = Now();
  ASSERT_TRUE(pass_an_interval());
  Run("mv next new; while [ -e new ]; do sleep 0.01; done");
  const std::string deploy = Now();
  ASSERT_TRUE(HasSamples("--recording api --since " + deploy, 100));
  ASSERT_TRUE(pass_an_interval());
  const std::string after = Now();
  ASSERT_TRUE(HasSamples("--recording api --since " + after, 500));
  Run("touch stop");
  service.Wait();
  ASSERT_TRUE(daemon.Reaches("api", "ended"));
  Run("rm app app.c");

  EXPECT_THAT(Run("auxreel report --recording api --since -1h --until " + before),
              AllOf(HasSubstr("old_feature  (app)"), Not(HasSubstr("new_feature")),
                    HasSubstr("No data from")));
  EXPECT_THAT(Run("auxreel report --recording api --since " + after),
              AllOf(HasSubstr("new_feature  (app)"), Not(HasSubstr("old_feature"))));
  EXPECT_EQ(Run("auxreel diff --recording api --format json --at " + deploy +
                " | jq -c '[.unit, .functions[0].name, .functions[0].noise]'"),
            R"(["ns/s","parse",false])");
  EXPECT_THAT(Run("auxreel report state/api --srcline --symbol parse"), HasSubstr("app.c:4"));

  // Every sample is in one interval, and the intervals leave no hole.
  const std::uint64_t samples = daemon.StatusOf("api")["samples"].number();
  const auto count = [&](const std::string& range) {
    return Number("auxreel report --format json state/api/profiles " + range +
                  " | jq .coverage.samples");
  };
  EXPECT_EQ(count(""), samples);
  EXPECT_EQ(count("--until " + deploy) + count("--since " + deploy), samples);
  EXPECT_EQ(Run("auxreel report --recording api --format json | jq -c .coverage.missing"), "[]");
  EXPECT_EQ(daemon.StatusOf("api")["stages"]["profiles"]["out"].number(),
            Number("ls -A state/api/profiles | wc -l"));

  // Go's reader agrees, on the files themselves and on their sum.
  const std::string total =
      Run("auxreel report --recording api --format json | jq '.events[0].total'");
  Run("auxreel export --recording api --format pprof -o sum.pb.gz");
  for (const std::string files : {"sum.pb.gz", "state/api/profiles/*"}) {
    EXPECT_THAT(Run("go tool pprof -top -lines -unit ns " + files),
                AllOf(HasSubstr("of " + total + "ns total"),
                      ::testing::ContainsRegex("parse /[^ ]*/app.c:4")));
  }
  EXPECT_THAT(Run("go tool pprof -tags sum.pb.gz 2>&1"),
              AllOf(HasSubstr("k8s.pod"), HasSubstr("a b")));
  Run("go tool pprof -proto state/api/profiles/* >merged.pb.gz");
  EXPECT_EQ(Rows("merged.pb.gz"), Rows("--recording api"));
}

TEST_F(History, OnlyFilesInRangeAreReadAndADamagedOneHidesNoOther) {
  Build("app");
  Run("auxreel capture --emulate -- ./app 2; touch -d '2026-03-01 14:05:05Z' perf.data; mkdir h;"
      "auxreel export perf.data --format pprof -o h/00000002-20260301T140500.000Z-10000ms.pb.gz;"
      "head -c 99 h/*2-* >h/00000001-20260301T140450.000Z-10000ms.pb.gz");
  EXPECT_EQ(Rows("h --since 2026-03-01T15:05:00+01:00"), Rows("perf.data"));
  EXPECT_EQ(Rows("h --since '2026-03-01 14:05:01 UTC' --until '2026-03-01 14:05:02 UTC'"),
            Rows("perf.data"));
  const Outcome all = Try("auxreel report h");
  EXPECT_EQ(all.status, 3);
  EXPECT_THAT(all.err, HasSubstr("00000001-20260301T140450"));
  EXPECT_THAT(all.out, AllOf(HasSubstr("parse"), HasSubstr("damaged: 1 of 2 files")));
  EXPECT_THAT(Run("TZ=UTC auxreel report h --since 2026-03-02 --until 2026-03-03"),
              HasSubstr("No data from 2026-03-02 00:00:00 UTC to 2026-03-03 00:00:00 UTC"));
  EXPECT_THAT(Run("auxreel report h --since tomorrow"), HasSubstr("is in the future"));

  // What else may lie in a folder.
  Run("cp perf.data h/good.data; cd h; seq 99 >junk.data; touch empty.data empty.pb.gz;"
      "head -c 20 good.data >cut.data; mkfifo pipe.data pipe.pb.gz; mkdir old.data; ln -s loop.pb "
      "loop.pb");
  const Outcome mixed = Try("timeout 60 auxreel report h --cost count --symbol parse");
  EXPECT_EQ(mixed.status, 3);
  EXPECT_THAT(mixed.err, AllOf(HasSubstr("leaves out 4 files"), HasSubstr("junk.data: it is not"),
                               HasSubstr("empty.pb.gz: it is empty")));
  EXPECT_THAT(mixed.out, AllOf(HasSubstr("4  parse"), HasSubstr("damaged: 5 of 7 files")));
  EXPECT_THAT(Try("auxreel report h/cut.data h/good.data").out, HasSubstr("parse"));
}

TEST_F(History, ATraceKeepsItsExactCountsWithLinesAndBuildIds) {
  Build("app");
  const Daemon daemon(folder,
                      fmt::format("[recording.time]\nemulate = ['{0}', '7']\nprofile = '100ms'\n"
                                  "[recording.count]\nemulate = ['{0}', '7']\nprofile = '1h'\n"
                                  "cost = 'instructions'\nmax_disk = '16M'\nrotate = '1M'\n",
                                  folder / "app"));
  ASSERT_TRUE(daemon.Reaches("time", "ended") && daemon.Reaches("count", "ended"));
  Run("auxreel capture --emulate -- ./app 7; auxreel export --recording time --format pprof -o "
      "time.pb.gz");
  EXPECT_THAT(Rows("--recording time --cost count"), HasSubstr("parse 7 7 7"));
  const std::string counted =
      " --cost instructions --symbol parse --format json | jq '.events[0].total'";
  EXPECT_GT(Number("auxreel report perf.data" + counted), 7 * 1000);
  EXPECT_EQ(Run("auxreel report --recording count" + counted),
            Run("auxreel report perf.data" + counted));
  EXPECT_THAT(Run("go tool pprof -raw time.pb.gz"),
              AllOf(::testing::ContainsRegex("0x[0-9a-f]+ M=[0-9]+ parse /[^ ]*/app.c:4"),
                    HasSubstr(Run("readelf -n app | sed -n 's/.*Build ID: //p'"))));
  EXPECT_EQ(Run("auxreel latency --recording count --func parse --format json | jq .calls"), "7");
  ExpectError("report --recording time --cost instructions", 2, "cost = \"instructions\"");
  ExpectError("latency --recording time --func parse", 1, "needs single calls");
}

TEST_F(History, EveryViewAddsUpSeveralFiles) {
  Build("app");
  Build("slow", 9000);
  Run("mkdir d; auxreel capture --emulate -o d/a.data -- ./app 12;"
      "auxreel capture --emulate -o d/b.data -- ./slow 3; auxreel export d/a.data --format pprof "
      "-o a.pb.gz");
  for (const std::string inputs : {"d", "d/b.data d/a.data", "a.pb.gz d/b.data", "d d/a.data"}) {
    EXPECT_EQ(Run("auxreel report --cost count --symbol parse --format json " + inputs +
                  " | jq '.events[0].total'"),
              "15")
        << inputs;
  }
  EXPECT_EQ(Run("auxreel export a.pb.gz --format folded | sort"),
            Run("auxreel export d/a.data --format folded | sort"));
  EXPECT_EQ(
      Run("auxreel latency d --func parse --format json | jq -c '[.calls, .max_ns > 5 * .p50_ns]'"),
      "[15,true]");
  EXPECT_THAT(Try("auxreel explain d --func parse").err, HasSubstr("is in d/b.data"));
  EXPECT_EQ(Try("auxreel explain d").status, 0);
  EXPECT_THAT(Run("auxreel export d --format perfetto | strings"),
              AllOf(HasSubstr("slow"), HasSubstr("app")));

  ExpectError("report d --since teatime", 2, "'teatime'");
  ExpectError("report d --since -1h --until -2h", 2, "is not before");
  ExpectError("report d nothing.data", 1, "nothing.data");
  ExpectError("report d --from 1ms", 2, "--since");
  ExpectError("report a.pb.gz --pid 1", 2, "--comm");
  ExpectError("report a.pb.gz --itrace=cr", 2, "--itrace");
  ExpectError("report d --recording api", 2, "takes the place of files");
  ExpectError("latency a.pb.gz --func parse", 2, "a.pb.gz is a profile");
  ExpectError("report d -o d/b.data", 2, "is being read");
  Run("gzip app.c");
  ExpectError("report app.c.gz", 1, "app.c.gz: it is not a pprof profile");
}

TEST_F(History, ACaptureIsCutAndDatedByTheClock) {
  if (RanAgainAsRoot()) return;
  Build("one", 1000, "first");
  Build("two", 1000, "second");
  const std::string start = Run("date +%s%N");
  Run("auxreel capture -e cpu-clock -F 999 -o - -- sh -c './one 30000; date +@%s.%N >at; ./two "
      "30000' >pipe.data;"
      "auxreel capture -e cpu-clock -F 999 -- sh -c './one 30000; date +@%s.%N >file.at; ./two "
      "30000'");
  const std::string end = Run("date +%s%N");
  for (const auto& [file, at] : {std::pair{"pipe.data", "at"}, {"perf.data", "file.at"}}) {
    EXPECT_THAT(Run(fmt::format("auxreel report {} --since $(cat {})", file, at)),
                AllOf(HasSubstr("second"), Not(HasSubstr("first  ("))));
    EXPECT_THAT(Run(fmt::format("auxreel report {} --until $(cat {})", file, at)),
                AllOf(HasSubstr("first  ("), Not(HasSubstr("second"))));
    Run(fmt::format("touch -d 2030-01-01 {0}; auxreel export {0} --format pprof -o p.pb.gz", file));
    EXPECT_EQ(Run(fmt::format("auxreel report p.pb.gz --format json | jq '.coverage | .start > "
                              "\"{}\" and .end < \"{}\"'",
                              start, end)),
              "true");
  }
}

TEST_F(History, ItIsForThoseWhoMaySubscribe) {
  if (RanAgainAsRoot()) return;
  const std::string member = "setpriv --reuid 60001 --regid 60001 --groups 60010,60011 ";
  const std::string other = "setpriv --reuid 60002 --regid 60002 --groups 60010 ";
  const Process idle("exec " + other + "sleep 600");
  const Daemon daemon(folder, Profiled(idle.pid(), "allow = ['60011']"));
  ASSERT_TRUE(WaitUntil([&] { return Number("ls state/api/profiles | wc -l") > 0; }));
  Run(fmt::format("chgrp 60010 socket; cp {} .; chmod 755 . auxreel; chmod 700 state",
                  BuildPath("bin/auxreel")));
  const std::string report = "./auxreel report --recording api";
  EXPECT_THAT(Run(member + report), HasSubstr("# From "));
  EXPECT_THAT(Try(other + report).err, HasSubstr("may not subscribe"));

  // A name that is free again does not lead to what was kept under it.
  daemon.Reload("");
  const std::string start = fmt::format("./auxreel start api -e cpu-clock -p {}", idle.pid());
  EXPECT_THAT(Try(other + start + " --profile 1s").err, HasSubstr("admins"));
  Run(other + start);
  EXPECT_THAT(Try(other + report).err, HasSubstr("keeps no files"));
  EXPECT_THAT(Run(report), HasSubstr("# From "));

  Run("ln -s ../../auxreel.toml state/api/link.data");
  for (const char* file : {"../../auxreel.toml", "profiles/../../../perf.data", "link.data"}) {
    EXPECT_THAT(
        Run(fmt::format(
            R"(echo '{{"version":1,"method":"fetch","parameters":{{"recording":"api","file":"{}"}}}}' | socat -t 9 - UNIX:socket)",
            file)),
        AllOf(HasSubstr("\"error\""), Not(HasSubstr("state_dir"))));
  }
}

TEST_F(History, AStartedRecordingKeepsOnlyWhatItRetains) {
  if (RanAgainAsRoot()) return;
  const Process idle("exec sleep 600");
  const Daemon daemon(folder, "");
  const std::string start = fmt::format("start idle -e cpu-clock -p {}", idle.pid());
  ExpectError(start + " --retain 1h", 2, "`retain` is for kept profiles");
  ExpectError(start + " --profile 1ms", 2, "'1ms'");
  ExpectError(start + " --profile 1s --label 9=x", 2, "'9'");
  Run("auxreel " + start);
  ExpectError("report --recording idle", 1, "keeps no files");
  Run("auxreel stop idle");
  Run("auxreel " + start + " --profile 100ms --retain 300ms --label env=test");
  ASSERT_TRUE(
      WaitUntil([&] { return daemon.StatusOf("idle")["stages"]["profiles"]["out"].number() > 8; }));
  Run("auxreel stop idle");
  EXPECT_THAT(Number("ls -A state/idle/profiles | wc -l"),
              AllOf(::testing::Ge(1), ::testing::Le(5)));
  EXPECT_THAT(Run("auxreel report --recording idle"), HasSubstr("0 samples"));
}

TEST_F(History, TheProfileStreamHasEverySampleInItsInterval) {
  if (RanAgainAsRoot()) return;
  Build("app");
  const Daemon daemon(folder, "");
  const Process app(Here("exec ./app 1000000000"));
  const Outcome streamed =
      Try(fmt::format("auxreel stream -e cpu-clock -F 999 -p {} --duration 1s --format profile "
                      "--interval 200ms >lines",
                      app.pid()));
  ASSERT_EQ(streamed.status, 0) << streamed.err;
  EXPECT_EQ(Run("jq -sc '[.[-1].type, length > 4, ([.[].events[].functions[].samples] | add) == "
                ".[-1].samples,"
                " [.[1:][].start] == [.[:-1][].end], all(.[:-1][]; .coverage.recorded_ns == 2e8)]' "
                "lines"),
            R"(["end",true,true,true,true])");
  EXPECT_EQ(Run("jq -s '[.[].events[].functions[].name] | index(\"parse\") != null' lines"),
            "true");
  const std::string own = fmt::format("stream -e cpu-clock -p {} ", app.pid());
  ExpectError(own + "--format profile --cost wall", 2, "needs a trace");
  ExpectError(own + "--format profile --srcline", 2, "no single events");
  ExpectError(own + "--interval 1s", 2, "for the format `profile`");
}

}  // namespace
}  // namespace auxreel::test

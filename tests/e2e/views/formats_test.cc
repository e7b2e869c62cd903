// What the views write, read back by other tools.
#include "tests/e2e/views/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

TEST_F(Views, APprofProfileHasTheDateAndTheTypeThatStoresFileItUnder) {
  Capture("tail");
  EXPECT_EQ(
      Run("touch -d @1700000000.5 perf.data; auxreel export --format pprof perf.data | gunzip" +
          Decode("Profile") +
          " | sed -n 's/_nanos: /=/p' | { . /dev/stdin; echo $((time + duration)); }"),
      "1700000000500000000\n");
  EXPECT_THAT(Run("auxreel export --format pprof perf.data | gunzip" + Decode("Profile")),
              HasSubstr("period_type {"));
}

TEST_F(Views, TheTimelineNestsCallsAndCanBeKeptSmall) {
  Capture("requests");
  const auto all = Slices("perf.data");
  EXPECT_EQ(CountEnding(all, "main;HandleRequest;Parse;Work"), 1000);

  const auto slow = Slices("perf.data --min-duration 50us");
  EXPECT_EQ(CountEnding(slow, "main;HandleRequest"), 1);
  EXPECT_EQ(CountEnding(slow, "main;HandleRequest;Lookup;Reindex;Work"), 1);

  const std::string window =
      Run("auxreel explain perf.data --func HandleRequest | grep -o -- '--from .*us'");
  const auto near = Slices("perf.data " + std::string(Trim(window)));
  EXPECT_EQ(CountEnding(near, "main;HandleRequest;Lookup;Reindex"), 1);
  EXPECT_LT(CountEnding(near, "HandleRequest"), 10);

  Capture("fibers");
  EXPECT_THAT(Slices("perf.data"), Not(Contains(AllOf(HasSubstr("Ping"), HasSubstr("Pong")))));
}

TEST_F(Views, TheTimelineHasStatesWakeUpsFrequencyAndPtwrites) {
  const auto sched = CorpusPath("timechart/sched-a.data");
  if (!sched) GTEST_SKIP() << kNoCorpus;
  EXPECT_THAT(Slices(*sched), ::testing::IsSupersetOf({"running", "waiting", "blocked", "wakeup"}));
  const std::string pt = *CorpusPath("pt/ptwrite-aux-sample.data");
  EXPECT_EQ(CountEnding(Slices(pt + " --itrace=w"), "ptwrite"), 85'859);
  EXPECT_THAT(Run("auxreel export --format perfetto " + *CorpusPath("pt/skylake-kernel-tsx.data") +
                  Decode("Trace")),
              AllOf(HasSubstr("counter_value: 2900000"), HasSubstr("gap: no-code")));
}

// The tracepoint that gives a thread its CPU is a sample of another thread.
TEST_F(Views, ASelectedThreadHasAllItsStatesAndNoOtherThreadHasAny) {
  const auto sched = CorpusPath("timechart/sched-a.data");
  if (!sched) GTEST_SKIP() << kNoCorpus;
  const std::vector<std::string> busiest =
      Lines(Run("auxreel timechart --format json " + *sched +
                " | jq '.tasks | map(select(.tid > 0)) | max_by(.switches) | .tid, .switches'"));
  const auto turns = CountEnding(Slices(*sched + " --tid " + busiest.at(0)), "running");
  EXPECT_NEAR(static_cast<double>(turns), std::stod(busiest.at(1)), 1);
}

TEST_F(Views, ProfilesOfSamplesAddUpToPerfsPeriods) {
  const auto file = CorpusPath("public/quipper-callgraph-3.8.data");
  if (!file) GTEST_SKIP() << kNoCorpus;
  const std::string sum = R"( | awk '{ sum += $NF } END { printf "%.0f\n", sum }')";
  const std::string periods = Run("perf script -F period -i " + *file + sum);
  EXPECT_EQ(Run("auxreel export --format folded " + *file + sum), periods);
  EXPECT_EQ(
      Run("auxreel report --format json " + *file + " | jq '.events[0].functions[].self'" + sum),
      periods);
  EXPECT_EQ(Run("auxreel export --format pprof " + *file + " | gunzip" + Decode("Profile") +
                " | grep '^  value:' | sed -n '2~2p'" + sum),
            periods);
  EXPECT_THAT(Slices(*file), Contains(HasSubstr(";[kernel.kallsyms]")));
  EXPECT_THAT(Try("auxreel latency --func f " + *file).err, HasSubstr("has no trace"));
}

TEST_F(Views, TracepointsReadAsInPerfScript) {
  const auto file = CorpusPath("timechart/sched-a.data");
  if (!file) GTEST_SKIP() << kNoCorpus;
  const std::string ours = Run("auxreel decode " + *file + " | tr -s ' '");
  EXPECT_THAT(ours, HasSubstr("prev_state=R+ ==> next_comm="));
  EXPECT_TRUE(ours == Run("perf script --ns -i " + *file + " | tr -s ' ' | sed 's/ $//'"));
}

TEST_F(Views, SampledStacksCanShowInlinedFunctionsAndLines) {
  folder.Write("app.c",
               "volatile int n;\n"
               "static inline void Inlined() { while (n < 100000) ++n; }\n"
               "int main() { Inlined(); }\n");
  Run("gcc -O2 -g app.c -o app; auxreel capture --emulate -- ./app");
  EXPECT_THAT(Run("auxreel export perf.data --itrace=i1000ig --format folded --inline --srcline"),
              ::testing::ContainsRegex(";main;Inlined;[^;]*app.c:2 "));
  for (const std::string filter : {"--symbol main", "--symbol Inlined", "--dso app"}) {
    const std::string input = " perf.data --itrace=i1000ig --inline --srcline " + filter;
    EXPECT_THAT(Run("auxreel export --format folded" + input), HasSubstr("app.c:2 ")) << filter;
    EXPECT_THAT(Slices(input), Contains(::testing::EndsWith("app.c:2"))) << filter;
  }
  EXPECT_THAT(Run("auxreel report perf.data --itrace=i1000ig --srcline --symbol other"),
              Not(HasSubstr("app.c")));
  Run("gcc -O2 app.c -o app; auxreel capture --emulate -- ./app");
  EXPECT_THAT(Run("auxreel report perf.data --itrace=i1000ig --srcline"),
              HasSubstr("No line or inlined function is known for"));
}

TEST_F(Views, HostileNamesStayTextInEveryView) {
  const std::string name = R"(name=$'</text><script>"\';\e[2J]]>\xff'; )";
  Run(name + R"(objcopy --redefine-sym "Hostile=$name" $P/call_patterns app
         auxreel capture --emulate -- ./app hostile $'<b>;"\e[2J\n\xe6\x97')");
  for (const std::string command :
       {"decode --sideband --itrace=c", "decode --sideband --itrace=c --format jsonl",
        "report --tree", "report --format json", "latency --func main",
        "latency --func main --format json", "explain --func main",
        "explain --func main --format json", "export --format folded",
        "export --format flamegraph"}) {
    const std::string out =
        Run("auxreel " + command + " perf.data | iconv -f utf8 -t utf8 | tee out");
    EXPECT_THAT(out, AllOf(HasSubstr("[2J]]"), Not(HasSubstr("\033")))) << command;
    if (command.find("json") != std::string::npos) Run("jq . out >/dev/null");
  }
  EXPECT_EQ(Run(R"(python3 -c 'import xml.etree.ElementTree as E
tags = [node.tag.split("}")[1] for node in E.parse("out").iter()]
print(tags.count("script"), tags.count("b"))')"),
            "1 0\n");
  EXPECT_THAT(Lines(Run("auxreel export --format folded perf.data")),
              Contains(AllOf(StartsWith(R"(<b>:"\x1b[2J\x0a\xe6\x97;)"),
                             HasSubstr(R"(;main;</text><script>"':\x1b[2J]]>\xff;Work )"))));
  EXPECT_THAT(
      Run("auxreel top --limit 1000 --emulate -- ./app hostile app | iconv -f utf8 -t utf8"),
      AllOf(HasSubstr(R"(;\x1b[2J]]>\xff  (app))"), Not(HasSubstr("\033"))));
  const std::string spelled = R"(\\x1b[2J]]>\\xff")";
  EXPECT_THAT(Run("auxreel export --format perfetto perf.data" + Decode("Trace")),
              HasSubstr(spelled));
  EXPECT_THAT(Run("auxreel export --format pprof perf.data | gunzip" + Decode("Profile")),
              HasSubstr(spelled));
}

}  // namespace
}  // namespace auxreel::test

#include <unistd.h>

#include <algorithm>
#include <map>

#include <gmock/gmock.h>

#include "base/result.h"
#include "base/text.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAreArray;

class Views : public ::testing::Test {
 protected:
  // In the test's folder, with the test programs in $P.
  Outcome Try(const std::string& command) {
    return Shell(fmt::format("set -e; cd {0}; export HOME={0} P={1}; {2}", folder.path(),
                             BuildPath("tests/programs"), command));
  }

  std::string Run(const std::string& command) {
    const Outcome outcome = Try(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
    return outcome.out;
  }

  void Capture(const std::string& pattern) {
    Run("auxreel capture --emulate --no-code -- $P/call_patterns " + pattern);
  }

  // "Outer;Inner 3" for the calls of the program's own functions, which have capitals. What the
  // libraries do in between differs from one version to the next.
  std::vector<std::string> CallCounts(const std::string& file = "perf.data") {
    std::map<std::string, std::uint64_t> counts;
    for (const std::string& line :
         Lines(Run("auxreel export --format folded --cost count " + file))) {
      std::string path;
      bool own = false;
      for (const auto frame : Split(std::string_view(line).substr(0, line.rfind(' ')), ';')) {
        own = std::isupper(frame.front()) != 0;
        if (own) path += (path.empty() ? "" : ";") + std::string(frame);
      }
      if (own) counts[path] += ParseUnsigned(line.substr(line.rfind(' ') + 1)).value();
    }
    std::vector<std::string> lines;
    lines.reserve(counts.size());
    for (const auto& [path, count] : counts) lines.push_back(fmt::format("{} {}", path, count));
    return lines;
  }

  static std::string Decode(std::string_view message) {
    return fmt::format(" | protoc --decode={} -I {} schemas.proto", message,
                       SourcePath("tests/e2e/views"));
  }

  // The slices of a Perfetto trace as "outer;inner", nested as Perfetto does it: by time, and then
  // in the order of writing.
  std::vector<std::string> Slices(const std::string& arguments) {
    struct Event {
      std::uint64_t time = 0;
      std::string type, name, track;
    };
    std::vector<Event> events;
    std::map<std::string, std::string> names;
    std::string id;
    for (const std::string& line :
         Lines(Run("auxreel export --format perfetto " + arguments + Decode("Trace")))) {
      const std::string_view key = Trim(std::string_view(line).substr(0, line.find(':')));
      const std::string value = line.substr(std::min(line.find(':'), line.size() - 2) + 2);
      if (key == "timestamp") events.push_back({ParseUnsigned(value).value()});
      if (key == "type") events.back().type = value;
      if (key == "track_uuid") events.back().track = value;
      if (key == "name_iid") events.back().name = value;
      if (key == "iid") id = value;
      if (key == "name") names.try_emplace(id, value.substr(1, value.size() - 2));
    }
    std::ranges::stable_sort(events, {}, &Event::time);
    std::map<std::string, std::vector<std::string>> open;
    std::vector<std::string> slices;
    for (const Event& event : events) {
      std::vector<std::string>& stack = open[event.track];
      if (event.type == "END") {
        EXPECT_FALSE(stack.empty());
        if (!stack.empty()) stack.pop_back();
      } else if (event.type != "COUNTER") {
        slices.push_back((stack.empty() ? "" : stack.back() + ';') + names.at(event.name));
        if (event.type == "BEGIN") stack.push_back(slices.back());
      }
    }
    for (const auto& [track, stack] : open) EXPECT_THAT(stack, ::testing::IsEmpty());
    return slices;
  }

  static auto CountEnding(const std::vector<std::string>& slices, std::string_view end) {
    return std::ranges::count_if(slices, [&](const auto& slice) { return slice.ends_with(end); });
  }

  TempDir folder;
};

struct Pattern {
  std::string name;
  std::vector<std::string> calls;
};
void PrintTo(const Pattern& pattern, std::ostream* out) { *out << pattern.name; }

class CallPattern : public Views, public ::testing::WithParamInterface<Pattern> {};

TEST_P(CallPattern, GivesTheTrueTree) {
  Capture(GetParam().name);
  EXPECT_THAT(CallCounts(), UnorderedElementsAreArray(GetParam().calls));
  EXPECT_EQ(Run("auxreel report perf.data --tree --format json | jq '[.events[0].tree[].depth] | "
                "max < 25'"),
            "true\n");

  // Most hosts lack the debug files of the C library and the dynamic linker.
  Run("mkdir bare; cp $P/call_patterns $(ldd $P/call_patterns | grep -o '/[^ ]*' | xargs realpath) "
      "bare");
  EXPECT_THAT(CallCounts("perf.data --symfs bare"), UnorderedElementsAreArray(GetParam().calls));
}

TEST_P(CallPattern, GivesTheSameOnTheFastPathAsOnTheCarefulOne) {
  Capture(GetParam().name);
  const std::string careful = BuildPath("tests/bench/careful_view") + " perf.data ";
  const std::string rows = " | jq -c '.events, .coverage.instructions'";
  const auto compare = [&](const std::string& cost) {
    EXPECT_EQ(Run("auxreel export perf.data --format folded -j2 --cost " + cost),
              Run(careful + "folded " + cost));
    EXPECT_EQ(Run("auxreel report perf.data --format json -j1 --cost " + cost + rows),
              Run(careful + "report " + cost + rows));
  };
  compare("cpu");
  compare("instructions");
}

INSTANTIATE_TEST_SUITE_P(
    Emulated, CallPattern,
    ::testing::Values(
        Pattern{"tail", {"Tail 1", "Tail;Even 510", "Tail;Even;Odd 500", "Tail;Even;Leaf 10"}},
        Pattern{"retpoline",
                {"Retpoline 1", "Retpoline;Hardened 100", "Retpoline;Hardened;Leaf 100"}},
        Pattern{
            "longjmp",
            {"Longjmp 1", "Longjmp;Outer 1000", "Longjmp;Outer;Inner 1000", "Longjmp;Leaf 1000"}},
        Pattern{"throw",
                {"Throw 1", "Throw;Outer 1000", "Throw;Outer;Inner 1000", "Throw;Leaf 1000"}},
        Pattern{"cleanup",
                {"CleanUp 1", "CleanUp;Leaf 10", "CleanUp;Guarded 10", "CleanUp;Guarded;Leaf 10",
                 "CleanUp;Guarded;Guarded 10", "CleanUp;Guarded;Guarded;Leaf 10",
                 "CleanUp;Guarded;Guarded;Guarded 10", "CleanUp;Guarded;Guarded;Guarded;Leaf 10"}},
        Pattern{"signal",
                {"Signal 1", "Signal;Leaf 100", "Signal;Handler 100", "Signal;Handler;Leaf 100"}},
        Pattern{"timer", {"Timer 1", "Timer;Spin 20", "Timer;Spin;Tick 20", "Timer;Leaf 20"}},
        Pattern{"fibers",
                {"Fibers 1", "Fibers;Leaf 1", "Ping 1", "Ping;Leaf 100", "Ping;Yield 100", "Pong 1",
                 "Pong;Leaf 100", "Pong;Yield 100"}},
        Pattern{"recursion",
                {"Fibonacci 1", "Fibonacci;Fibonacci 2", "Fibonacci;Fibonacci;Fibonacci 4",
                 "Fibonacci;Fibonacci;Fibonacci;Fibonacci 2"}}));

TEST_F(Views, ACallThroughThePltIsACallOfItsTarget) {
  Capture("plt");
  EXPECT_THAT(
      Run("auxreel export perf.data --format folded --cost count"),
      AllOf(::testing::ContainsRegex(";Plt;[_A-Z]*getppid 100\n"), Not(HasSubstr("getppid@plt"))));
  EXPECT_EQ(Run("auxreel latency perf.data --func getppid --format json | jq .calls"), "100\n");
}

TEST_F(Views, InstructionsAreThoseThatLibiptCountsWithAndWithoutStacks) {
  Capture("requests");
  const std::string report = "auxreel report perf.data --cost instructions --format json";
  const std::string all = Run(BuildPath("tests/bench/libipt_blocks") + " perf.data");
  for (const std::string option : {"", " --no-children", " --no-children --from 0"}) {
    EXPECT_EQ(Run(report + option + " | jq '[.events[0].functions[].self] | add'"), all) << option;
  }
  const std::string own =
      R"( | jq -c '[.events[0].functions[] | select(.name | test("^[A-Z][a-z]")) | [.name, .calls, .self]] | sort')";
  EXPECT_EQ(Run(report + " --no-children" + own), Run(report + own));
  EXPECT_EQ(Run(report + " --no-children | jq -c '.events[0] | [.unit, (.functions[0] | keys)]'"),
            "[\"instructions\",[\"calls\",\"dso\",\"name\",\"self\"]]\n");
}

TEST_F(Views, AWindowEndsTheReading) {
  Capture("requests");
  const auto instructions = [&](const std::string& options) {
    return ParseUnsigned(Trim(Run("auxreel report perf.data --format json " + options +
                                  " | jq .coverage.instructions")))
        .value();
  };
  EXPECT_LT(2 * instructions("--to 100us"), instructions(""));
  EXPECT_EQ(Run("auxreel report perf.data --to 100us -j1"),
            Run("auxreel report perf.data --to 100us -j2"));
}

TEST_F(Views, ADecodedStreamGivesTheSameTreeAsTheTrace) {
  Capture("signal");
  for (const std::string letters : {"be", "cre"}) {
    Run("auxreel decode perf.data --format perf -o decoded.data --itrace=" + letters);
    EXPECT_EQ(CallCounts("decoded.data"), CallCounts()) << letters;
  }
}

TEST_F(Views, AStreamThatStartsDeepRevealsTheCallers) {
  Capture("requests");
  Run("auxreel decode perf.data --format perf -o late.data --itrace=bs300000");
  EXPECT_THAT(CallCounts("late.data"), Contains("HandleRequest;Lookup;Reindex 1"));
  EXPECT_EQ(CountEnding(Slices("late.data"), "main;HandleRequest;Lookup;Reindex"), 1);
}

TEST_F(Views, ACallThatTouchesAGapIsLeftOutAndTheStackIsFoundAgain) {
  // With every return's address in the trace, decoding resumes right after the missing code.
  Run("auxreel capture --emulate --no-code -e intel_pt/noretcomp/u -- $P/call_patterns gaps");
  EXPECT_THAT(CallCounts(),
              UnorderedElementsAreArray({"Gaps 1", "Gaps;Step 100", "Gaps;Step;Leaf 190"}));
  // Each of the ten is seen twice: cut short before its gap, and without a start after it.
  EXPECT_EQ(Run("auxreel latency perf.data --func Step --format json | "
                "jq -c '[.calls, .incomplete_calls, .coverage.gaps]'"),
            "[90,20,{\"no-code\":10}]\n");
}

TEST_F(Views, NoPathIsInventedFromTheReturnsBeforeAGap) {
  Run("auxreel capture --emulate --no-code -- $P/call_patterns gaps");
  const std::string stacks = Run("auxreel export perf.data --format folded --cost count");
  EXPECT_THAT(stacks, HasSubstr("Gaps;Step;Leaf"));
  EXPECT_THAT(stacks, testing::Not(HasSubstr("Step;main")));
}

TEST_F(Views, TheSummaryCountsWhatTheFilterLetThrough) {
  Capture("requests");
  for (const std::string format : {"text", "perf"}) {
    EXPECT_THAT(
        Try("auxreel decode perf.data --itrace=cr --symbol Reindex -o out --format " + format).err,
        HasSubstr("wrote out: 4 of "));
  }
}

TEST_F(Views, TheThreadOfABareBufferIsNotTheIdleTask) {
  // PSB, MODE.Exec, PSBEND, TIP.PGE to 0x1000 and TIP.PGD; the code is one indirect jump.
  Run(R"({ printf '\x02\x82%.0s' {1..8}; printf '\x99\x01\x02\x23\x71\0\x10\0\0\0\0\x01'; } >trace
         printf '\xff\xe0' >code)");
  for (const std::string from : {"auxreel decode trace", "zstd <trace | auxreel decode -"}) {
    EXPECT_EQ(
        Run(from + " --raw --image code@0x1000 --itrace=b --format jsonl | jq -r '.comm // empty'"),
        "raw\nraw\n");
  }
}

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

TEST_F(Views, ExplainNamesTheSlowPathFirst) {
  Capture("requests");
  EXPECT_EQ(
      Run("auxreel explain perf.data --func HandleRequest --format json | "
          "jq -c '[.calls, .callees[0].name, .slowest.duration_ns > 100 * .typical.duration_ns]'"),
      "[1000,\"Reindex\",true]\n");
  EXPECT_THAT(Run("auxreel explain perf.data"),
              AllOf(HasSubstr("Reindex, 1 call against 0"), HasSubstr("times are simulated")));
  EXPECT_EQ(Run("auxreel latency - --func HandleRequest --format json <perf.data | "
                "jq -c '[.calls, ([.histogram[].calls] | add), .max_ns > 100 * .p50_ns, "
                "([.callees[].total_ns] | add) + .self_ns == .total_ns]'"),
            "[1000,1000,true,true]\n");

  const Outcome misspelt = Try("auxreel latency perf.data --func HandleReqest");
  EXPECT_EQ(misspelt.status, 1);
  EXPECT_THAT(misspelt.err, HasSubstr("Did you mean HandleRequest?"));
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

TEST_F(Views, AnOptionThatCannotApplyIsRefused) {
  Capture("requests");
  Run("auxreel decode perf.data --itrace=i1000ig --format perf -o samples.data");
  Run("auxreel decode perf.data --itrace=b --format perf -o branches.data");
  for (const auto& [command, reason] : std::map<std::string, std::string>{
           {"report samples.data --cost wall", "--cost wall needs a trace"},
           {"export samples.data --format pprof --cost wall", "--cost wall needs a trace"},
           {"report perf.data --itrace=i1000i --cost wall", "--cost wall needs a trace"},
           {"top --cost wall --itrace=i1000i --emulate -- true", "--cost wall needs a trace"},
           {"report samples.data --cost instructions", "samples give no exact counts"},
           {"report branches.data --cost instructions --no-children",
            "decoded branches do not say"},
           {"report perf.data --no-children --tree", "--tree needs the totals"},
           {"report samples.data --itrace=b", "this recording has none"},
           {"report perf.data --srcline", "--itrace=i1000ig"},
           {"export perf.data --format perfetto --srcline", "--srcline is for the stacks of"},
           {"report perf.data --tree --sort count", "--sort orders a flat list"},
           {"export perf.data --format perfetto --cost count", "--cost is for the formats"},
           {"export perf.data --format folded --title t", "--title is for"},
           {"export perf.data --format pprof --min-percent 1", "--min-percent is for"},
           {"top --socket s --emulate -- true", "--socket is for"},
           {"timechart perf.data --format json -w 500", "-w is for the picture"},
           {"timechart perf.data -P -p 1", "-P leaves them out"},
           {"timechart perf.data -T -t", "-T leaves them out"}}) {
    const Outcome outcome = Try("auxreel " + command + " >/dev/null");
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err, HasSubstr(reason)) << command;
  }
}

TEST_F(Views, AFunctionAnswersToEachOfItsNames) {
  folder.Write("app.c",
               "volatile int n;\n"
               "void First() { ++n; }\n"
               "void Second() __attribute__((alias(\"First\")));\n"
               "int main() { First(), Second(); }\n");
  Run("gcc app.c -o app; auxreel capture --emulate -- ./app");
  for (const std::string name : {"First", "Second"}) {
    EXPECT_EQ(Run("auxreel latency perf.data --format json --func " + name + " | jq .calls"),
              "2\n");
    EXPECT_EQ(Run("auxreel report perf.data --format json --cost count --symbol " + name +
                  " | jq '.events[0].total'"),
              "2\n");
  }
}

TEST_F(Views, ExplainFindsTheCallersThatCutStacksLack) {
  folder.Write("app.c",
               "volatile long n;\n"
               "void Leaf() { while (n < 50000000) ++n; }\n"
               "void Big() { volatile char frame[70000]; frame[0] = 1; Leaf(); }\n"
               "void Other() { ++n; }\n"
               "void Middle() { Big(); }\n"
               "void Outer() { Middle(); }\n"
               "void Handle() { Other(); Outer(); }\n"
               "int main() { Handle(); }\n");
  Run("gcc -g app.c -o app");
  Run(AsRoot(
      "auxreel watch -e cpu-clock --call-graph dwarf --when 'Handle > 1ms' -o slow -- ./app"));
  Run(AsRoot(fmt::format("chown -R {} slow", getuid())));
  EXPECT_EQ(Run("auxreel explain slow/snapshot-000001.data --format json | "
                "jq -c '[.callees[] | select(.name == \"Outer\") | .mostly_in], .inferred, "
                ".coverage.cut_stacks > 0'"),
            "[[\"Middle\",\"Big\",\"Leaf\"]]\n[\"Outer\",\"Middle\"]\ntrue\n");
  EXPECT_THAT(Try("auxreel explain slow/snapshot-000001.data --from 1ms").err,
              HasSubstr("--from does not apply to a snapshot"));
}

TEST_F(Views, AFileThatIsCutShortStillGivesItsView) {
  Capture("requests");
  const Outcome cut = Try("head -c -2000 perf.data >cut.data; auxreel report cut.data");
  EXPECT_EQ(cut.status, 3) << cut.err;
  EXPECT_THAT(cut.out, HasSubstr("The trace covers"));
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

TEST_F(Views, TopInATerminal) {
  const std::string tmux = "tmux -S " + folder / "tmux" + " -f /dev/null ";
  const auto shows = [&](std::string_view text) {
    return WaitUntil(
        [&] { return Try(tmux + "capture-pane -p").out.find(text) != std::string::npos; });
  };
  const Process server("exec " + tmux + "-D");
  ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(folder / "tmux"); }));
  Run(tmux +
      "new-session -d -x 120 -y 30 \"auxreel top --interval 100ms --emulate -- "
      "$P/call_patterns forever; echo status \\$?; exec cat\"");
  ASSERT_TRUE(shows("Reindex"));
  Run(tmux + "send-keys a");
  EXPECT_TRUE(shows("Since the start"));
  Run(tmux + "send-keys q");
  ASSERT_TRUE(shows("status 0"));
  EXPECT_THAT(Run(tmux + "capture-pane -p"), AllOf(HasSubstr("Work"), Not(HasSubstr("q quit"))));
  Run(tmux + "kill-server");
}

TEST_F(Views, TopOfOneOfTheDaemonsRecordings) {
  const std::string config = folder.Write(
      "config.toml",
      fmt::format("[daemon]\nstate_dir = '{}'\nemulate_user = {}\n"
                  "[recording.demo]\nitrace = 'cre'\n"
                  "emulate = ['{}', 'requests']\nstart = 'on-subscribe'\n",
                  folder / "state", geteuid(), BuildPath("tests/programs/call_patterns")));
  const Process daemon("exec auxreeld --config " + config + " --socket " + folder / "socket");
  ASSERT_TRUE(WaitUntil([&] { return Try("auxreel status --socket socket").status == 0; }));
  EXPECT_THAT(Run("auxreel top demo --socket socket | sed -n '/Since the start/,$p'"),
              HasSubstr(" 1,000  HandleRequest"));

  // A stream without events must not leave the file's old lines to pass for its own.
  EXPECT_EQ(Run("echo old >out; auxreel stream demo --socket socket --symbol none -o out; cat out"),
            "");
}

}  // namespace
}  // namespace auxreel::test

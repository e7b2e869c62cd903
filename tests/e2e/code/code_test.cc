#include <algorithm>
#include <csignal>

#include <gmock/gmock.h>

#include "base/result.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

// Each sample's stack on a line, innermost first.
constexpr std::string_view kStacks =
    R"(jq -r 'select(.callchain) | [.callchain[] | .sym // .dso] | join(" ")')";

class Code : public ::testing::Test {
 protected:
  // In the test's folder, with the test programs in $P.
  Outcome Run(const std::string& command) {
    return Must(fmt::format("set -e; cd {0}; export HOME={0} P={1}; {2}", folder.path(),
                            BuildPath("tests/programs"), command));
  }

  // Leaves ./app, which calls `function` in ./libapp.so.
  void BuildApp(const std::string& where, const std::string& function) {
    folder.Write(where + "/lib.c", "int " + function + "(void) { return 0; }");
    folder.Write(where + "/app.c",
                 "int " + function + "(void); int main() { return " + function + "(); }");
    Run("cd " + where +
        "; gcc -shared -fPIC lib.c -o libapp.so; "
        "gcc app.c -L. -lapp -Wl,-rpath,'$ORIGIN' -o app");
  }

  TempDir folder;
};

TEST_F(Code, ACaptureInAMountNamespaceDecodesTheSameOnceItsFilesAreGone) {
  if (RanAgainAsRoot()) return;
  BuildApp("a", "function_of_a");
  BuildApp("b", "function_of_b");
  Run("auxreel capture --emulate -- unshare -m sh -c 'mount --bind b a && exec a/app'");

  const std::string before = Run("auxreel decode perf.data").out;
  EXPECT_THAT(before,
              AllOf(ContainsRegex("function_of_b\\+0x[0-9a-f]+ \\(" + folder / "a/libapp.so"),
                    HasSubstr("function_of_b@plt"), Not(HasSubstr("function_of_a")),
                    Not(HasSubstr("gap:"))));
  Run("rm -r a b; mkdir empty");
  EXPECT_TRUE(Run("auxreel decode perf.data").out == before);
  EXPECT_TRUE(Run("auxreel decode perf.data --symfs empty").out == before) << "without libc";
  EXPECT_TRUE(Run("cat perf.data | auxreel decode - --symfs empty").out == before);
}

// As a configure script does. The recorder is held up for far longer than the program runs.
TEST_F(Code, AnEmulatedProgramThatIsDeletedAtOnceIsDecodedThoughTheRecorderLags) {
  for (const std::string output : {"perf.data", "trace.txt --format text"}) {
    BuildApp("a", "function_of_a");
    Run("auxreel capture --emulate -o " + output +
        " -- sh -c 'kill -STOP $PPID; : >stopped; a/app; rm -r a' & "
        "while [ ! -e stopped ]; do kill -0 $!; sleep 0.01; done; "
        "sleep 1; kill -CONT $!; wait $!; rm stopped");
  }
  Run("auxreel decode perf.data >decoded.txt");
  for (const std::string text : {"decoded.txt", "trace.txt"}) {
    EXPECT_THAT(Run("grep -oE 'gap: .*|function_of_a\\+' " + text + " | sort -u").out,
                "function_of_a+\n")
        << text;
  }
}

TEST_F(Code, ACaptureToAPipeCarriesItsCodeAndPerfPassesOverIt) {
  BuildApp("a", "function_of_a");
  Run("auxreel capture --emulate -o - -- a/app >pipe.data; auxreel capture --emulate -- a/app");
  EXPECT_THAT(Run("perf script --itrace=cre").out, HasSubstr("function_of_a+"));
  EXPECT_THAT(Run("perf buildid-list").out,
              HasSubstr(Run("readelf -n a/app | awk '/Build ID/ { printf $3 }'").out + " " +
                        folder / "a/app"));
  EXPECT_THAT(Run("rm -r a; auxreel decode - <pipe.data").out,
              AllOf(HasSubstr("function_of_a"), Not(HasSubstr("gap:"))));
}

TEST_F(Code, ADecodedCaptureListsItsBuildIdsToo) {
  BuildApp("a", "function_of_a");
  Run("auxreel capture --emulate -o raw.data -- a/app; auxreel capture --emulate --itrace=c -- "
      "a/app");
  EXPECT_THAT(Run("perf buildid-list").out, HasSubstr("libapp.so"));
  EXPECT_EQ(Run("perf buildid-list | sort").out, Run("perf buildid-list -i raw.data | sort").out);
}

TEST_F(Code, ALibraryAtTheAddressOfAClosedOneHasItsOwnCodeAndNames) {
  folder.Write("one.c", "int One(void) { return 1; } int Enter(void) { return One(); }");
  folder.Write("two.c",
               "int Two(int n) { return n ? Two(n - 1) : 2; } int Enter(void) { return Two(3); }");
  // It maps them itself, because dlopen() need not pick the same address again.
  folder.Write("app.c", R"(
      #include <fcntl.h>
      #include <stdlib.h>
      #include <sys/mman.h>
      int main(int argc, char** argv) {
        for (int i = 1; i < argc; i += 2) {
          char* base = mmap((void*)0x10000000, 0x2000, PROT_READ | PROT_EXEC,
                            MAP_PRIVATE | MAP_FIXED, open(argv[i], O_RDONLY), 0);
          ((int (*)(void))(base + strtol(argv[i + 1], 0, 16)))();
          munmap(base, 0x2000);
        }
      })");
  const std::string out =
      Run("gcc app.c -o app; for x in one two; do gcc -shared -fPIC -Wl,-Bsymbolic $x.c -o $x.so; "
          "arguments+=($x.so $(nm $x.so | awk '/Enter/ { print $1 }')); done; "
          "auxreel capture --emulate -- ./app ${arguments[@]} ${arguments[@]}; rm one.so two.so; "
          "auxreel decode perf.data --itrace=ce --format jsonl | "
          "jq -j '.cause // .addr_sym // empty | select(test(\"^(One|Two|no-code|bad-trace)$\"))'")
          .out;
  EXPECT_EQ(out, "OneTwoTwoTwoTwoOneTwoTwoTwoTwo");
}

TEST_F(Code, WithoutItsCodeACaptureRefusesARebuiltFile) {
  BuildApp("a", "function_of_a");
  Run("auxreel capture --emulate --no-code -- a/app");
  EXPECT_THAT(Run("auxreel decode perf.data").out, Not(HasSubstr("gap:")));

  BuildApp("a", "function_of_b");
  const Outcome decoded = Run("auxreel decode perf.data");
  EXPECT_THAT(decoded.out, AllOf(HasSubstr("gap: no-code"), Not(HasSubstr("function_of"))));
  EXPECT_THAT(decoded.err, AllOf(HasSubstr("build id"), HasSubstr("--symfs")));
}

TEST_F(Code, AKilledCaptureStillHasItsCode) {
  Run("cp /bin/sleep .; mkdir empty");
  Process capture("cd " + folder.path() + "; exec auxreel capture --emulate -- ./sleep 600");
  const std::string decode = "cd " + folder.path() + "; auxreel decode --symfs empty perf.data";
  ASSERT_TRUE(
      WaitUntil([&] { return Shell(decode).out.find("nanosleep@plt") != std::string::npos; }));
  capture.Signal(SIGKILL);
  capture.Wait();

  Run("rm sleep");
  const Outcome decoded = Shell(decode);
  EXPECT_EQ(decoded.status, 3);
  EXPECT_THAT(decoded.out, HasSubstr("nanosleep@plt+0x0 (" + folder / "sleep"));
}

TEST_F(Code, JitCodeHasNamesWithAPerfMapOrAJitDump) {
  const auto decode = [&](std::string_view arguments) {
    return Run(fmt::format(
                   "auxreel capture --emulate -- $P/jitter {} >out; read -r pid result <out; "
                   "rm -f /tmp/perf-$pid.map jit-*; auxreel decode perf.data --itrace=cre",
                   arguments))
        .out;
  };
  EXPECT_THAT(decode(""), AllOf(HasSubstr("mapped_function+0x7"), Not(HasSubstr("gap:")),
                                HasSubstr("Done+0x0")));
  EXPECT_THAT(decode("."), AllOf(HasSubstr("logged_function+0x7"), Not(HasSubstr("gap:"))));
}

TEST_F(Code, ADeletedProgramKeepsItsNamesInALiveRecording) {
  if (RanAgainAsRoot()) return;
  const std::string out =
      Run("cp $P/deep_stacks .; exec 3<deep_stacks; rm deep_stacks; cp /bin/true deep_stacks; "
          "auxreel capture -e cpu-clock:u --format text -o - -- /proc/self/fd/3")
          .out;
  EXPECT_THAT(out, ContainsRegex("Spin\\+0x[0-9a-f]+ \\(.*deep_stacks \\(deleted\\)"));
}

TEST_F(Code, NamesAreThoseThatPerfGives) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -F 2000 -- sqlite3 :memory: 'with recursive n(i) as "
      "(select 1 union all select i + 1 from n limit 200000) select count(distinct hex(i)) from "
      "n'");
  const auto ours = Lines(Run(R"(auxreel decode perf.data --format jsonl | )"
                              R"(jq -r 'select(.ip) | .sym // "[unknown]"')")
                              .out);
  const auto perfs = Lines(Run("perf script -F ip,sym | awk '{ print $2 }'").out);
  ASSERT_EQ(ours.size(), perfs.size());
  ASSERT_THAT(ours, Contains("sqlite3VdbeExec"));
  for (std::size_t i = 0; i < ours.size(); ++i) {
    // perf 6.1 takes PLT stubs to be in the order of their relocations, which they need not be.
    if (ours[i].ends_with("@plt") || perfs[i].ends_with("@plt")) continue;
    EXPECT_EQ(ours[i], perfs[i]);
  }
}

TEST_F(Code, SampledStacksAreUnwoundThroughLibrariesSignalsAndTheVdso) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -F 1000 --call-graph dwarf,16384 -- $P/deep_stacks 3");
  const auto stacks = Lines(
      Run(fmt::format("auxreel decode perf.data --format jsonl | {} | grep Recurse", kStacks)).out);
  EXPECT_THAT(stacks, Each(ContainsRegex("Recurse Handler .* Compare .* Outer main .* _start$")));
  EXPECT_THAT(stacks, Contains(ContainsRegex("^Spin Recurse Recurse Recurse Handler")));
  EXPECT_THAT(stacks, Contains(ContainsRegex("vdso.*clock_gettime.* Spin Recurse")));

  EXPECT_THAT(Run("auxreel decode perf.data --srcline").out,
              ContainsRegex("Outer\\+[^\n]*\n  [^\n]*deep_stacks.c:[0-9]+\n"));
}

TEST_F(Code, AStackThatIsDeeperThanItsCopyIsToldOf) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -F 200 --call-graph dwarf,1024 -- $P/deep_stacks 50");
  EXPECT_THAT(Run("auxreel decode perf.data").err, HasSubstr("--call-graph dwarf,SIZE"));
}

TEST_F(Code, SampledStacksOfPythonReachItsMain) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -F 500 --call-graph dwarf -- /usr/bin/python3 -S -c "
      "'for i in range(5000000): str(i)'");
  const auto stacks =
      Lines(Run(fmt::format("auxreel decode perf.data --format jsonl | {}", kStacks)).out);
  const auto whole = std::ranges::count_if(stacks, [](const std::string& stack) {
    return stack.find("Py_BytesMain") != std::string::npos;
  });
  EXPECT_GT(whole, std::ssize(stacks) * 8 / 10);
}

}  // namespace
}  // namespace auxreel::test

// A program does under the emulator what it does without, and nothing of Valgrind shows.

#include <csignal>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "kernel-iface/emulator/true_path.h"
#include "tests/support/as_root.h"
#include "tests/support/go.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class EmulatedProgram : public testing::Test {
 protected:
  Outcome Run(const std::string& command) {
    return Shell(fmt::format("cd {}; P={}; {}", dir_.path(), BuildPath("tests/programs"), command));
  }

  Outcome Capture(const std::string& command) {
    return Run("auxreel capture --emulate --no-code -- " + command);
  }

  // Gives the output.
  std::string ExpectAsNative(const std::string& command, const std::string& setting = "") {
    const Outcome native = Run(setting + command);
    const Outcome emulated = Run(setting + "auxreel capture --emulate --no-code -- " + command);
    EXPECT_EQ(emulated.out, native.out);
    EXPECT_EQ(emulated.status, native.status);
    EXPECT_THAT(Lines(emulated.err), ElementsAre(HasSubstr("nothing lost")));
    return emulated.out;
  }

  // For a path that is too long to compare branch by branch. Gives the output.
  std::string ExpectWholeTrace(const std::string& command) {
    const Outcome outcome = Run(fmt::format(
        "{{ {}=/dev/fd/3 auxreel capture --emulate --no-code -- {} 3>&1 >&4 | wc -c >size; }} 4>&1",
        kTruePathVariable, command));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::string summary =
        Run("auxreel decode perf.data --itrace=be --no-code --format perf -o /dev/null").err;
    std::erase(summary, ',');
    const std::uint64_t branches = ReadNumber(dir_ / "size").value() / sizeof(TrueBranch);
    EXPECT_THAT(summary,
                AllOf(HasSubstr(fmt::format(" {} samples", branches)), HasSubstr("nothing lost")));
    return outcome.out;
  }

  void Assemble(const std::string& source, const std::string& options = "") {
    dir_.Write("program.s", ".globl _start; _start: " + source + "\n");
    ASSERT_EQ(Run("gcc -static -nostdlib -o program program.s " + options).status, 0);
  }

  TempDir dir_;
};

TEST_F(EmulatedProgram, AHandlerSeesEachFaultAtItsInstructionAndCanResume) {
  EXPECT_EQ(CountOf(ExpectAsNative("$P/resumed_faults"), "exact"), 5);
}

TEST_F(EmulatedProgram, VforkSharesMemoryAndExecKeepsWhatItShould) {
  EXPECT_THAT(ExpectAsNative("$P/spawner"),
              AllOf(HasSubstr("vfork: 42 42\nNo such file"), HasSubstr("third thread")));
}

TEST_F(EmulatedProgram, SettingsOfValgrindHaveNoEffect) {
  dir_.Write(".valgrindrc", "--no-such-option\n");
  EXPECT_THAT(ExpectAsNative("env -u _",
                             "export HOME=$PWD TMPDIR=/nowhere VALGRIND_OPTS=--help "
                             "VALGRIND_LIB=/nowhere LD_PRELOAD=; "),
              HasSubstr("VALGRIND_OPTS=--help"));
  EXPECT_THAT(
      Run("auxreel dump perf.data").out,
      AllOf(HasSubstr("libc.so"), Not(HasSubstr("vgpreload")), Not(HasSubstr("auxreel-emulator"))));
}

TEST_F(EmulatedProgram, HasItsOwnDescriptorsAndLimits) {
  ExpectAsNative(R"(sh -c 'ls /proc/self/fd; ulimit -n 64; ulimit -s 4096; exec sh -c "ulimit -n;
                    ulimit -s; readlink /proc/self/exe"')");
}

TEST_F(EmulatedProgram, ACrashLeavesNoMessageAndNoFile) {
  const Outcome outcome = Run("ulimit -Sc hard; auxreel capture --emulate -- $P/crasher");
  EXPECT_EQ(outcome.status, 128 + SIGSEGV);
  EXPECT_THAT(Lines(outcome.err), ElementsAre(HasSubstr("nothing lost")));
  EXPECT_THAT(ListFolder(dir_.path()), ElementsAre("perf.data"));
}

TEST_F(EmulatedProgram, TheStackGrowsForAnyAccessUpToItsLimit) {
  const std::string leave = "; mov $60, %eax; mov $7, %edi; syscall";
  Assemble("mov $20000, %ecx; 1: push %rax; bt %rcx, %rax; loop 1b" + leave);
  ExpectAsNative("./program");
  Assemble("mov %rax, -0x100000(%rsp)" + leave);
  ExpectAsNative("./program", "ulimit -s 2048; ");
  EXPECT_EQ(Run("ulimit -s 512; auxreel capture --emulate -- ./program").status, 128 + SIGSEGV);
}

TEST_F(EmulatedProgram, Avx512IsNamed) {
  Assemble("nop; vpaddd %zmm0, %zmm1, %zmm2");
  const Outcome outcome = Capture("./program");
  EXPECT_EQ(outcome.status, 128 + SIGILL);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("AVX-512 instruction at 0x401001"), HasSubstr("-march=x86-64-v3")));
}

TEST_F(EmulatedProgram, WhatItCannotRunIsRefusedWithTheReason) {
  Assemble("int3", "-m32");
  EXPECT_THAT(Capture("./program").err, HasSubstr("32-bit"));
  dir_.Write("script", "#!/no/such/shell\n");
  Run("chmod +x script");
  EXPECT_THAT(Capture("./script").err, HasSubstr("the interpreter /no/such/shell: No such file"));
  Assemble("int3");
  Run(AsRoot("chown 61001 program") + "; " + AsRoot("chmod u+s program"));
  EXPECT_THAT(Capture("./program").err, HasSubstr("set-user-ID"));
}

TEST_F(EmulatedProgram, WhenTheCoreGivesUpItsReasonIsShown) {
  Assemble("mov $56, %eax; mov $0x400, %edi; xor %esi, %esi; syscall");  // clone(CLONE_FILES)
  const Outcome outcome = Capture("./program");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("ended by the emulator"), HasSubstr("clone")));
}

TEST_F(EmulatedProgram, Go) {
  EXPECT_EQ(ExpectWholeTrace(BuildGo(dir_, "restless")), "recovered child\n");
}

TEST_F(EmulatedProgram, PythonWithThreads) {
  dir_.Write("threads.py", R"(
import _thread
sums, lock = [], _thread.allocate_lock()
def work():
    sums.append(sum(range(5000)))
    if len(sums) == 3: lock.release()
lock.acquire()
for _ in range(3): _thread.start_new_thread(work, ())
lock.acquire()
print(sum(sums)))");
  EXPECT_EQ(ExpectWholeTrace("/usr/bin/python3 -I -S threads.py"), "37492500\n");
}

TEST_F(EmulatedProgram, NodeWithItsGeneratedCode) {
  if (kSanitized) GTEST_SKIP() << "ten million branches take too long";
  dir_.Write("hot.js", R"(
let sum = 0;
for (let i = 0; i < 10000; i++) sum += /a+b/.test("aab" + i) ? i % 7 : 0;
require("fs").writeSync(1, sum + "\n");)");
  EXPECT_EQ(ExpectWholeTrace("env -u NODE_EXTRA_CA_CERTS node hot.js"), "29994\n");
}

// Compiled code relies on faults for a division by zero and a null, and its calls are patched.
TEST_F(EmulatedProgram, TheJvmWithItsGeneratedCode) {
  if (kSanitized) GTEST_SKIP() << "ten million branches take too long";
  dir_.Write("Hot.java", R"(
class Hot {
  static int work(int n, String text) { return text.length() / n; }
  public static void main(String[] arguments) {
    int caught = 0;
    for (int i = 1; i <= 30000; i++) {
      try { work(i % 10000, i % 15000 == 14999 ? null : "x"); } catch (RuntimeException e) { caught++; }
    }
    System.gc();
    System.out.println(caught);
  }
})");
  ASSERT_EQ(Run("javac -J-XX:TieredStopAtLevel=1 Hot.java").status, 0);
  EXPECT_EQ(ExpectWholeTrace("java -XX:-UsePerfData -XX:+UseSerialGC Hot"), "5\n");
}

}  // namespace
}  // namespace auxreel::test

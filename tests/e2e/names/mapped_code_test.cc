// Code that is not where a plain program has it, or has no names, and the stubs of each linker.
#include "tests/e2e/names/fixture.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kHotLibrary = R"(
    static __attribute__((noinline)) long inner(long n) {
      long sum = 0;
      while (n--) asm volatile("inc %0" : "+r"(sum));
      return sum;
    }
    long entry(long n) { return inner(n) + 1; })";

class MappedCode : public NamesTest {
 protected:
  // ./app ROUNDS must show these calls in samples and in a trace, also once `files` are gone.
  void ExpectCalls(const std::string& calls, const std::string& files) {
    Run("auxreel capture -e cpu-clock:u --call-graph dwarf -- ./app 300000000");
    EXPECT_THAT(Stacks(), Contains(HasSubstr(calls))) << "samples";
    Run("auxreel capture --emulate -- ./app 3000000; rm " + files);
    EXPECT_THAT(Stacks(), Contains(HasSubstr(calls))) << "trace";
  }
};

TEST_F(MappedCode, TextThatIsCopiedForHugePages) {
  if (RanAgainAsRoot()) return;
  folder.Write("lib.c", kHotLibrary);
  folder.Write("app.c", R"(
      #include <stdlib.h>
      #include <string.h>
      #include <sys/mman.h>
      long entry(long);
      int main(int argc, char** argv) {
        static char copy[4096];
        char* page = (char*)((long)entry & -4096);
        memcpy(copy, page, 4096);
        mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        memcpy(page, copy, 4096);
        mprotect(page, 4096, PROT_READ | PROT_EXEC);
        return !entry(atol(argv[1]));
      })");
  folder.Write("pad.s", ".text; .balign 4096; .section .note.GNU-stack");
  Run("gcc -O1 app.c pad.s lib.c pad.s -o app");
  ExpectCalls("main;entry;inner", "app");
}

TEST_F(MappedCode, ALibraryInAMemoryFile) {
  if (RanAgainAsRoot()) return;
  folder.Write("lib.c", kHotLibrary);
  folder.Write("app.c", R"(
      #define _GNU_SOURCE
      #include <dlfcn.h>
      #include <fcntl.h>
      #include <stdlib.h>
      #include <sys/mman.h>
      #include <sys/sendfile.h>
      #include <unistd.h>
      int main(int argc, char** argv) {
        sendfile(dup2(memfd_create("plugin", 0), 99), open("lib.so", O_RDONLY), 0, 1 << 20);
        long (*entry)(long) = dlsym(dlopen("/proc/self/fd/99", RTLD_NOW), "entry");
        entry(atol(argv[1]));
        usleep(300000);  // The recorder has to see the mapping while it is there.
      })");
  Run("gcc -O1 -shared -fPIC lib.c -o lib.so; gcc -O1 app.c -o app");
  ExpectCalls("main;entry;inner", "lib.so");
}

TEST_F(MappedCode, LibrariesInsideAnotherFile) {
  if (RanAgainAsRoot()) return;
  folder.Write("lib.c", kHotLibrary);
  // It maps the text of two libraries, which start at 64 and 128 KiB.
  folder.Write("app.c", R"(
      #include <fcntl.h>
      #include <stdlib.h>
      #include <sys/mman.h>
      int main(int argc, char** argv) {
        for (int i = 1; i <= 2; ++i) {
          char* text = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(OUTER, O_RDONLY), i * 65536 + 4096);
          ((long (*)(long))(text + ENTRY - 4096))(atol(argv[1]) / 2);
        }
      })");
  for (const std::string outer : {"archive", "app"}) {
    Run(fmt::format(R"(gcc -O1 -shared -fPIC -nostdlib lib.c -Dinner=first -o a.so
        gcc -O1 -shared -fPIC -nostdlib lib.c -Dinner=inner -o b.so
        gcc -O1 app.c -o app -DOUTER='"{0}"' -DENTRY=0x$(nm a.so | awk '/entry/ {{ print $1 }}')
        truncate -s 64K {0}; cat a.so >>{0}; truncate -s 128K {0}; cat b.so >>{0})",
                    outer));
    ExpectCalls("main;entry;inner", outer);
    EXPECT_THAT(Stacks(), Contains(HasSubstr("main;entry;first"))) << outer;
  }
}

TEST_F(MappedCode, SamplesAndATraceOfAStrippedProgramHaveTheSameFunctions) {
  if (RanAgainAsRoot()) return;
  folder.Write("lib.c", kHotLibrary);
  folder.Write("app.c",
               "long entry(long), atol(const char*);"
               "int main(int argc, char** argv) { return !entry(atol(argv[1])); }");
  const auto offsets = Lines(
      Run("gcc -O1 -pie app.c lib.c -o app; for f in main entry inner; do "
          "printf 'app+%#x\\n' 0x$(nm app | awk -v f=$f '$3 == f { print $1 }'); done; strip app")
          .out);
  const std::string calls = fmt::format("{};{};{} ", offsets.at(0), offsets.at(1), offsets.at(2));
  Run("auxreel capture -e cpu-clock:u --call-graph dwarf -o samples.data -- ./app 300000000");
  ExpectCalls(calls, "app");
  EXPECT_THAT(Run("auxreel export samples.data --format folded").out, HasSubstr(calls));
}

TEST_F(MappedCode, NoLinkersStubsAreInStacks) {
  folder.Write("app.c", R"(
      int getppid(void);
      unsigned long strlen(const char*);
      __attribute__((noinline)) int jumps(void) { return getppid(); }
      __attribute__((noinline)) int calls(const char* text) { return strlen(text) + getppid(); }
      int main(int argc, char** argv) {
        for (int i = 0; i < 3; ++i) calls(argv[0]), jumps();
      })");
  Run("gcc -O2 -fno-builtin -fcf-protection -c app.c");
  for (const char* flags :
       {"bfd", "bfd -Wl,-z,now,-z,ibtplt", "bfd -Wl,-z,ibtplt -no-pie", "bfd -static", "gold",
        "gold -static", "lld", "lld -Wl,-z,force-ibt", "lld -Wl,-z,retpolineplt", "lld -static",
        "mold", "mold -Wl,-z,now", "mold -static"}) {
    Run(fmt::format("gcc -fuse-ld={} app.o -o app; auxreel capture --emulate --no-code -- ./app",
                    flags));
    const auto stacks =
        Lines(Run("auxreel export perf.data --format folded --cost count | grep ';main;'").out);
    EXPECT_THAT(stacks, AllOf(Contains(ContainsRegex(";main;calls;[^;]*getppid 3$")),
                              Contains(ContainsRegex(";main;jumps;[^;]*getppid 3$")),
                              Contains(ContainsRegex(";main;calls;[^;]*strlen[^;]* 3$")),
                              Each(Not(ContainsRegex("plt|PROCEDURE|app\\+|\\[app|_dl_runtime")))))
        << flags;
  }
}

}  // namespace
}  // namespace auxreel::test

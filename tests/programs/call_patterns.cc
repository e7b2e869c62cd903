// Each way of leaving a function that confuses call stacks, picked by the first argument.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <string_view>

namespace {

volatile int sink;
std::jmp_buf saved;
ucontext_t home, ping_context, pong_context;

}  // namespace

// C linkage keeps the names plain, and `noinline` keeps the calls.
#define FUNCTION extern "C" __attribute__((noinline))

FUNCTION void Leaf() { sink = sink + 1; }

// Written out, because a compiler makes these only with flags that change all else too.
asm(R"(
  .macro function name
  .globl \name
  .type \name, @function
  \name:
  .endm
  .macro end name
  .size \name, . - \name
  .endm
  .text
  function Even
    sub $1, %edi
    jns Odd
    jmp Leaf
  end Even
  function Odd
    jmp Even
  end Odd
  function __x86_indirect_thunk_rdi
    call 2f
  1:pause
    lfence
    jmp 1b
  2:mov %rdi, (%rsp)
    ret
  end __x86_indirect_thunk_rdi
  function __x86_return_thunk
    call 2f
  1:pause
    lfence
    jmp 1b
  2:lea 8(%rsp), %rsp
    ret
  end __x86_return_thunk
  function Hardened
    push %rdi
    call __x86_indirect_thunk_rdi
    pop %rdi
    jmp __x86_return_thunk
  end Hardened
)");
extern "C" void Even(int);
extern "C" void Hardened(void (*)());

FUNCTION void Tail() {
  for (int i = 0; i < 10; ++i) Even(50);
}

FUNCTION void Plt() {
  for (int i = 0; i < 100; ++i) getppid();
}

FUNCTION void Retpoline() {
  for (int i = 0; i < 100; ++i) Hardened(Leaf);
}

FUNCTION void Inner(bool jump) {
  if (jump) std::longjmp(saved, 1);
  throw 1;
}
FUNCTION void Outer(bool jump) { Inner(jump); }

FUNCTION void Longjmp() {
  for (static int i = 0; i < 1000; ++i) {
    if (setjmp(saved) == 0) Outer(true);
    Leaf();
  }
}

FUNCTION void Throw() {
  for (int i = 0; i < 1000; ++i) {
    try {
      Outer(false);
    } catch (int) {
      Leaf();
    }
  }
}

FUNCTION void Guarded(int depth) {
  struct Guard {
    __attribute__((always_inline)) ~Guard() { Leaf(); }
  } guard;
  if (depth == 0) throw 1;
  Guarded(depth - 1);
}
FUNCTION void CleanUp() {
  for (int i = 0; i < 10; ++i) {
    try {
      Guarded(2);
    } catch (int) {
      Leaf();
    }
  }
}

FUNCTION void Handler(int /*signal*/) { Leaf(); }
FUNCTION void Signal() {
  std::signal(SIGUSR1, Handler);
  for (int i = 0; i < 100; ++i) {
    kill(getpid(), SIGUSR1);
    Leaf();
  }
}

// The signal comes between two instructions, as an interrupt does.
FUNCTION void Tick(int /*signal*/) { sink = 0; }
FUNCTION void Spin() {
  sink = 1;
  ualarm(200, 0);
  while (sink != 0) {
  }
}
FUNCTION void Timer() {
  std::signal(SIGALRM, Tick);
  for (int i = 0; i < 20; ++i) {
    Spin();
    Leaf();
  }
}

// One call in ten runs code that no file holds, which leaves a gap in the trace.
FUNCTION void Step(void (*callee)()) {
  callee();
  getppid();
  Leaf();
}
FUNCTION void Gaps() {
  // A file that is gone when the trace is decoded, with one RET in it.
  std::FILE* file = std::tmpfile();
  std::fputc(0xc3, file);
  std::fflush(file);
  void* page = mmap(nullptr, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
  for (int i = 0; i < 100; ++i) Step(i % 10 == 5 ? reinterpret_cast<void (*)()>(page) : Leaf);
}

FUNCTION void Yield(ucontext_t& from, ucontext_t& to) {
  swapcontext(&from, &to);
  sink = 0;
}
FUNCTION void Ping() {
  for (int i = 0; i < 100; ++i) {
    Leaf();
    Yield(ping_context, pong_context);
  }
}
FUNCTION void Pong() {
  for (;;) {
    Leaf();
    Yield(pong_context, ping_context);
  }
}
FUNCTION void Fibers() {
  static std::array<std::array<char, 1 << 16>, 2> stacks;
  for (const bool ping : {true, false}) {
    ucontext_t& context = ping ? ping_context : pong_context;
    getcontext(&context);
    context.uc_stack = {stacks[ping].data(), 0, stacks[ping].size()};
    context.uc_link = &home;
    makecontext(&context, ping ? Ping : Pong, 0);
  }
  swapcontext(&home, &ping_context);
  Leaf();
}

FUNCTION int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }

// One request of 1,000 takes a slow path, which calls what the others call too.
FUNCTION void Work(int rounds) {
  for (int i = 0; i < rounds; ++i) sink = sink + 1;
}
FUNCTION void Parse() { Work(300); }
FUNCTION void Reindex() { Work(200'000); }
FUNCTION void Lookup(int request) {
  if (request == 700) Reindex();
  Work(200);
}
FUNCTION void HandleRequest(int request) {
  Parse();
  Lookup(request);
}

// The test renames it.
FUNCTION void Hostile() { Work(100'000); }

int main(int /*argc*/, char** argv) {
  const std::string_view pattern = argv[1];
  if (pattern == "tail") Tail();
  if (pattern == "plt") Plt();
  if (pattern == "retpoline") Retpoline();
  if (pattern == "longjmp") Longjmp();
  if (pattern == "throw") Throw();
  if (pattern == "cleanup") CleanUp();
  if (pattern == "signal") Signal();
  if (pattern == "timer") Timer();
  if (pattern == "gaps") Gaps();
  if (pattern == "fibers") Fibers();
  if (pattern == "recursion") sink = Fibonacci(4);
  if (pattern == "deep") sink = Fibonacci(35);
  for (int i = 0; pattern == "requests" && i < 1000; ++i) HandleRequest(i);
  if (pattern == "hostile" && prctl(PR_SET_NAME, argv[2]) == 0) Hostile();
  while (pattern == "forever") HandleRequest(700);
  return 0;
}

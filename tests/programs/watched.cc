// The program that flight recorders watch. Its arguments are steps, done in order. At the end it
// prints how many of its calls it found slow itself, since a busy host can make any call slow.
//
//   wait=FILE      sleep until it is there
//   serve=N        N requests, of which one in 1,000 computes for 20 ms
//   block=N        the same, but the slow ones sleep
//   pace=N         N quick requests, 10,000 a second
//   cost=N         N quick requests; print the nanoseconds that each took
//   throw, jump    calls that are left by an exception or a longjmp, and then a slow one
//   recurse        quick recursions, one that is slow at the bottom, and one that is slow in sum
//   tail, pointer  quick and slow calls that end in a tail call, made directly or through a pointer
//   method         a slow call of a C++ method
//   once           one slow request
//   deep           a slow call whose time is spent below a large frame
//   table          print a table that lies inside a function, and that reads as instructions
//   loop           a slow call that is one loop around its first instruction
//   overlap        a call of 1.5 s, and near its end a slow request in another thread
//   sleep=MS, raise=SIGNAL, crash
//   thread, fork   do the remaining steps in a new one
//   brood=N        do them in N children at once
//   leave          do them in a new thread, and let the first one exit
//   exec           do them after running this program anew

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace {

constexpr auto kThreshold = 5ms;
constexpr auto kSlow = 20ms;
constexpr unsigned kPause = 12'000;  // Microseconds. A stale start time would make it a slow call.

volatile unsigned work;
int* volatile nowhere;
int slow_calls = 0;
std::jmp_buf escape;

template <typename Call>
void Timed(Call call) {
  const auto start = Clock::now();
  try {
    call();
  } catch (const std::runtime_error&) {
    usleep(kPause);
    return;
  }
  slow_calls += Clock::now() - start > kThreshold ? 1 : 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are those of a C server.
extern "C" {

// In CPU time, so that it is sampled however busy the host is.
void slow_path(std::chrono::microseconds length) {
  for (const std::clock_t end = std::clock() + length.count(); std::clock() < end;) {
    for (int i = 0; i < 100'000; ++i) work = work + 1;
  }
}

void wait_for_disk() {
  usleep(20'000);
  work = 0;
}

void handle_request(unsigned number, bool blocks) {
  if (number % 1000 == 999) blocks ? wait_for_disk() : slow_path(kSlow);
  work = work + number;
}

void may_leave(char how) {
  if (how == 't') throw std::runtime_error("left");
  if (how == 'j') std::longjmp(escape, 1);
  if (how == 's') slow_path(kSlow);
  work = 0;
}

void descend(int depth, std::chrono::microseconds each, std::chrono::microseconds last) {
  if (depth > 0) descend(depth - 1, each, last);
  slow_path(depth == 0 ? last : each);
  work = 0;
}

void forward(char how);
asm(".pushsection .text; .globl forward; .type forward, @function\n"
    "forward: jmp may_leave; .size forward, . - forward; .popsection");

int read_table(long index);
asm(".pushsection .text; .globl read_table; .type read_table, @function\n"
    "read_table: lea 1f(%rip), %rax; movzbl (%rax,%rdi), %eax; ret\n"
    "1: .byte 0x90, 0x50, 0xc3, 0x58; .size read_table, . - read_table; .popsection");

// Sleeps `rounds` times.
void doze(const timespec* length, timespec* left, long rounds);
asm(".pushsection .text; .globl doze; .type doze, @function\n"
    "doze: .cfi_startproc; mov $35, %eax; syscall; dec %rdx; jnz doze; ret\n"
    ".cfi_endproc; .size doze, . - doze; .popsection");

void large_frame(bool blocks) {
  std::array<volatile char, 6000> buffer;
  buffer[0] = 1;
  blocks ? wait_for_disk() : slow_path(kSlow);
  buffer[1] = 1;
}

void above_large_frame(bool blocks) {
  large_frame(blocks);
  work = 0;
}

void long_call() {
  slow_path(kSlow);
  usleep(1'200'000);
  std::thread([] { handle_request(999, true); }).join();
  usleep(300'000);
  work = 0;
}

void last_words() { *nowhere = 1; }
}
// NOLINTEND(readability-identifier-naming)

namespace shop {
struct Cart {
  static void Total(int /*items*/) { may_leave('s'); }
  static void Total(const std::string& /*name*/) { may_leave('s'); }
};
}  // namespace shop

namespace {

void Nested(int depth, char how) {
  depth == 0 ? may_leave(how) : Nested(depth - 1, how);
  work = 0;
}

void LeaveOften(char how) {
  for (static int round = 0; round < 6; ++round) {
    if (setjmp(escape) == 0) Timed([&] { Nested(round % 3, how); });
    usleep(kPause);
    Timed([&] { Nested(round % 2, 'q'); });
  }
  Timed([] { Nested(5, 's'); });
}

void Recurse() {
  for (int round = 0; round < 3; ++round, usleep(kPause)) Timed([] { descend(10, 0us, 0us); });
  Timed([] { descend(10, 0us, kSlow); });
  Timed([] { descend(7, 1ms, 1ms); });
}

void EndInTailCalls(bool through_pointer) {
  void (*volatile pointer)(char) = forward;
  for (const char how : std::string_view("qqqtqtqs")) {
    Timed([&] { through_pointer ? pointer(how) : forward(how); });
    usleep(through_pointer ? 20 * kPause : kPause);
  }
}

void Serve(std::string_view name, unsigned count) {
  const auto start = Clock::now();
  const bool quick = name == "pace" || name == "cost";
  for (unsigned number = 0; number < count; ++number) {
    if (name == "pace") std::this_thread::sleep_until(start + number * 100us);
    if (quick) handle_request(0, false);
    if (!quick) Timed([&] { handle_request(number, name == "block"); });
  }
  if (name == "cost") std::printf("%ld\n", (Clock::now() - start) / 1ns / count);
}

void Run(char** steps);

// Returns in each child.
void Breed(unsigned count) {
  for (unsigned child = 0; child < count; ++child) {
    if (fork() == 0) return;
  }
  while (wait(nullptr) > 0) {
  }
  std::exit(0);
}

void Leave(char** steps) {
  std::thread([steps] {
    usleep(500'000);
    Run(steps);
    std::printf("%d slow\n", slow_calls);
    std::exit(0);
  }).detach();
  pthread_exit(nullptr);
}

void RunOddCall(std::string_view name) {
  const timespec millisecond{0, 1'000'000};
  if (name == "once") Timed([] { handle_request(999, true); });
  if (name == "loop") Timed([&] { doze(&millisecond, nullptr, 20); });
  if (name == "overlap") long_call();
  if (name == "deep") above_large_frame(false), above_large_frame(true);
  for (long index = 0; name == "table" && index < 4; ++index) std::printf("%x ", read_table(index));
}

void Run(char** steps) {
  for (; *steps != nullptr; ++steps) {
    const std::string_view step = *steps;
    const std::string_view name = step.substr(0, step.find('='));
    const char* value = name == step ? "" : *steps + name.size() + 1;
    const auto number = static_cast<unsigned>(std::strtoul(value, nullptr, 10));
    if (name == "thread") return std::thread(Run, steps + 1).join();
    if (name == "fork" && fork() != 0) std::exit(wait(nullptr) < 0 ? 1 : 0);
    if (name == "brood") Breed(number);
    if (name == "leave") Leave(steps + 1);
    if (name == "exec") execv("/proc/self/exe", steps);
    RunOddCall(name);
    while (name == "wait" && access(value, F_OK) != 0) usleep(2000);
    if (name == "serve" || name == "block" || name == "pace" || name == "cost") Serve(name, number);
    if (name == "throw" || name == "jump") LeaveOften(name[0]);
    if (name == "recurse") Recurse();
    if (name == "tail" || name == "pointer") EndInTailCalls(name == "pointer");
    if (name == "method") Timed([] { shop::Cart::Total(1); });
    if (name == "method") Timed([] { shop::Cart::Total("apple"); });
    if (name == "sleep") usleep(number * 1000);
    if (name == "raise") std::raise(static_cast<int>(number));
    if (name == "crash") slow_path(kSlow), last_words();
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::signal(SIGUSR1, [](int) {});
  Run(argv + 1);
  std::printf("%d slow\n", slow_calls);
}

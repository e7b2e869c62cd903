// The program that guest tests record. Its arguments are steps, done in order:
//
//   work=N        N calls of step(), through a pointer in repeat(). No two stretches are alike
//   last=N        the same with last_step()
//   mark=N        one call of mark(), with work=N in it
//   nap=MS        one call of nap(), which sleeps
//   bursts=N      N times: work=50 sleep=1
//   tour=N        work=N on each online CPU in turn
//   signal        handles one SIGUSR1, in handler()
//   ptwrite=N     PTWRITE of N from a register of 4 bytes, and of N << 32 | N from one of 8
//   getppid=N     N system calls, for a tracepoint to count
//   getpgrp=N     the same with another
//   churn         a system call that takes some milliseconds, and does not sleep
//
//   sleep=MS      sleeps
//   touch=FILE    makes a file
//   wait=FILE     sleeps until it is there
//   spin=FILE     churns until it is there
//   traced        sleeps until a recording traces it
//   halt          stops, until it gets SIGCONT
//   stop, cont    SIGSTOP and SIGCONT for the recorder, which is its parent
//   recorder=PID  names another recorder
//   cpu=N         moves to that CPU
//
//   threads=N     N more threads do the remaining steps too
//   fork          a child does them instead
//   exec=FILE     another copy of this program does them
//   times=N       does them N times
//   until=FILE    does them over and over until the file is there
//
//   functions     prints the names and addresses of the functions above
//
// It uses little beyond the C library, so that its start leaves little trace.

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tests/vm/virtual_pt/control.h"

// Tests know these by their plain names.
[[gnu::noipa]] void Step() asm("step");
[[gnu::noipa]] void LastStep() asm("last_step");
[[gnu::noipa]] void Repeat(void (*function)(), unsigned count) asm("repeat");
[[gnu::noipa]] void Mark(unsigned count) asm("mark");
[[gnu::noipa]] void Nap(unsigned ms) asm("nap");
[[gnu::noipa]] void Handler(int number) asm("handler");

namespace {
thread_local std::uint32_t random_state = 1;
volatile unsigned sink = 0;  // Keeps branches and calls from being optimised away.
}  // namespace

void Step() {
  random_state = random_state * 1664525 + 1013904223;
  if (random_state >> 31 != 0) sink = 1;
}

void LastStep() { sink = 2; }

void Repeat(void (*function)(), unsigned count) {
  while (count-- > 0) function();
}

void Mark(unsigned count) {
  Repeat(Step, count);
  sink = 3;
}

void Nap(unsigned ms) {
  usleep(ms * 1000);
  sink = 4;
}

void Handler(int /*number*/) { sink = 5; }

namespace {

using auxreel::virtual_pt::Ask;
using auxreel::virtual_pt::Request;

std::atomic<pid_t> recorder = 0;

pid_t Recorder() { return recorder != 0 ? recorder.load() : getppid(); }

bool Exists(const char* file) { return access(file, F_OK) == 0; }

bool MoveTo(unsigned cpu) {
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  return sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

void Tour(unsigned count) {
  const auto cpus = static_cast<unsigned>(sysconf(_SC_NPROCESSORS_CONF));
  for (unsigned cpu = 0; cpu < cpus; ++cpu) {
    if (MoveTo(cpu)) Repeat(Step, count);
  }
}

// Not through the C library, which may do it in the vDSO, where it is traced.
void Churn() {
  static char bytes[1 << 18];
  sink = static_cast<unsigned>(syscall(SYS_getrandom, bytes, sizeof bytes, GRND_INSECURE));
}

void Spin(const char* file) {
  while (!Exists(file)) Churn();
}

void Ptwrite(std::uint32_t value) {
  asm volatile("ptwrite %0" : : "r"(value));
  asm volatile("mov %0, %%r9; ptwrite %%r9" : : "r"(std::uint64_t{value} << 32 | value) : "r9");
}

void PrintFunctions() {
  const auto print = [](const char* name, auto* function) {
    std::printf("%s %p\n", name, reinterpret_cast<void*>(function));
  };
  print("step", Step);
  print("last_step", LastStep);
  print("repeat", Repeat);
  print("mark", Mark);
  print("nap", Nap);
  print("handler", Handler);
}

struct Argument {
  const char* text;
  unsigned number;
};

struct PlainStep {
  std::string_view name;
  void (*run)(Argument);
};

void Check(bool done, const char* what) {
  if (done) return;
  std::perror(what);
  std::exit(1);
}

template <typename Action>
void Times(unsigned count, Action action) {
  while (count-- > 0) action();
}

template <typename Condition>
void SleepUntil(Condition condition) {
  while (!condition()) usleep(20'000);
}

void Burst() {
  Repeat(Step, 50);
  usleep(1000);
}

constexpr PlainStep kPlainSteps[] = {
    {"work", [](Argument n) { Repeat(Step, n.number); }},
    {"last", [](Argument n) { Repeat(LastStep, n.number); }},
    {"mark", [](Argument n) { Mark(n.number); }},
    {"nap", [](Argument ms) { Nap(ms.number); }},
    {"bursts", [](Argument n) { Times(n.number, Burst); }},
    {"tour", [](Argument n) { Tour(n.number); }},
    {"signal", [](Argument) { std::raise(SIGUSR1); }},
    {"ptwrite", [](Argument n) { Ptwrite(n.number); }},
    {"getppid", [](Argument n) { Times(n.number, getppid); }},
    {"getpgrp", [](Argument n) { Times(n.number, getpgrp); }},
    {"churn", [](Argument) { Churn(); }},
    {"sleep", [](Argument ms) { usleep(ms.number * 1000); }},
    {"touch", [](Argument file) { Check(close(creat(file.text, 0644)) == 0, file.text); }},
    {"wait", [](Argument file) { SleepUntil([&] { return Exists(file.text); }); }},
    {"spin", [](Argument file) { Spin(file.text); }},
    {"traced", [](Argument) { SleepUntil([] { return Ask(Request::kIsTraced).value != 0; }); }},
    {"halt", [](Argument) { std::raise(SIGSTOP); }},
    {"stop", [](Argument) { Check(kill(Recorder(), SIGSTOP) == 0, "stop"); }},
    {"cont", [](Argument) { Check(kill(Recorder(), SIGCONT) == 0, "cont"); }},
    {"recorder", [](Argument pid) { recorder = static_cast<pid_t>(pid.number); }},
    {"cpu", [](Argument cpu) { Check(MoveTo(cpu.number), "cpu"); }},
    {"functions", [](Argument) { PrintFunctions(); }},
};

void DoPlainStep(std::string_view name, Argument argument) {
  for (const PlainStep& step : kPlainSteps) {
    if (step.name == name) return step.run(argument);
  }
  std::fprintf(stderr, "workload: there is no step %s\n", name.data());
  std::exit(2);
}

void Run(char** steps);

void RunWithThreads(unsigned count, char** steps) {
  if (count == 0) return Run(steps);
  const auto start = [](void* rest) -> void* {
    random_state = static_cast<std::uint32_t>(gettid());
    Run(static_cast<char**>(rest));
    return nullptr;
  };
  pthread_t thread{};
  errno = pthread_create(&thread, nullptr, start, static_cast<void*>(steps));
  Check(errno == 0, "threads");
  RunWithThreads(count - 1, steps);
  pthread_join(thread, nullptr);
}

void RunInChild(char** steps) {
  const pid_t child = fork();
  if (child == 0) {
    Run(steps);
    std::exit(0);
  }
  int status = 0;
  Check(child > 0 && waitpid(child, &status, 0) == child && status == 0, "fork");
}

// `steps` ends in a null pointer.
void Run(char** steps) {
  for (; *steps != nullptr; ++steps) {
    const std::string_view name(*steps, std::strcspn(*steps, "="));
    const char* text = *steps + name.size() + ((*steps)[name.size()] == '=' ? 1 : 0);
    const auto number = static_cast<unsigned>(std::strtoul(text, nullptr, 10));
    char** const rest = steps + 1;
    if (name == "threads") return RunWithThreads(number, rest);
    if (name == "fork") return RunInChild(rest);
    if (name == "exec") return Check(execv(text, steps) == 0, text);
    if (name == "times") return Times(number, [&] { Run(rest); });
    if (name == "until") {
      while (!Exists(text)) Run(rest);
      return;
    }
    DoPlainStep(name, {text, number});
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::signal(SIGUSR1, Handler);
  Run(argv + 1);
}

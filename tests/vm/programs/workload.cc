// The program that guest tests record. Its arguments are steps, done in order:
//
//   log=FILE    from here on, append "TID CPU LOOPS HEX" for each round that left trace
//   loops=N     round number i has N + i % 5 loops (N is 1 at first)
//   rounds=N    N rounds, each tried until an event is running
//   try=N       N rounds, traced or not
//   fill        rounds until the AUX area is full
//   nap=MS      from here on, sleep after each round
//   flags=N     from here on, the PMU sets these flags in its AUX records
//   cpu=N       move to a CPU
//   getppid=N   N system calls, for a tracepoint to count
//   getpgrp=N   the same with another
//   touch=FILE  make a file
//   wait=FILE   sleep until it is there
//   spin=FILE   the same, without ever sleeping
//   threads=N   do the remaining steps in N new threads
//   fork        do them in a child
//   exec=FILE   do them in another copy of this program

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/vm/programs/traced_round.h"

namespace auxreel::test {
namespace {

[[noreturn]] void Die(const char* step) {
  std::perror(step);
  std::exit(1);
}

class Workload {
 public:
  // `steps` ends in a null pointer, and has a word before it that exec can use as its argv[0].
  void Run(char** steps) {
    for (; *steps != nullptr; ++steps) {
      const std::string_view step = *steps;
      const std::string_view name = step.substr(0, step.find('='));
      const char* value = name == step ? "" : *steps + name.size() + 1;
      const auto number = static_cast<unsigned>(std::strtoul(value, nullptr, 10));
      if (name == "threads") return RunInThreads(number, steps + 1);
      if (name == "fork") return RunInChild(steps + 1);
      if (name == "exec") execv(value, steps);
      if (!Do(name, value, number)) Die(*steps);
    }
  }

 private:
  bool Do(std::string_view name, const char* value, unsigned number) {
    if (name == "log") {
      log_ = open(value, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
      return log_ >= 0;
    }
    if (name == "touch") return close(creat(value, 0644)) == 0;
    if (name == "cpu") {
      cpu_set_t cpus{};
      CPU_SET(number, &cpus);
      return sched_setaffinity(0, sizeof cpus, &cpus) == 0;
    }
    if (name == "loops") {
      loops_ = number;
    } else if (name == "flags") {
      aux_flags_ = number;
    } else if (name == "nap") {
      nap_ms_ = number;
    } else if (name == "rounds") {
      while (number-- > 0) TracedRound();
    } else if (name == "try") {
      while (number-- > 0) TryRound();
    } else if (name == "fill") {
      // A round that fills the area exactly is complete, and the next is not traced at all.
      for (Round round = TracedRound(); round.complete;) round = TryRound();
    } else if (name == "getppid" || name == "getpgrp") {
      while (number-- > 0) name == "getppid" ? getppid() : getpgrp();
    } else if (name == "wait" || name == "spin") {
      while (access(value, F_OK) != 0) {
        if (name == "wait") usleep(20'000);
      }
    } else {
      return false;
    }
    return true;
  }

  Round TracedRound() {
    for (;; usleep(10'000)) {
      if (Round round = TryRound(); round.traced) return round;
    }
  }

  Round TryRound() {
    const unsigned loops = loops_ + rounds_ % 5;
    Round round = RunRound(loops, aux_flags_);
    if (round.bytes.empty()) return round;
    ++rounds_;
    if (log_ >= 0) Log(round, loops);
    if (nap_ms_ > 0) usleep(nap_ms_ * 1000);
    return round;
  }

  void Log(const Round& round, unsigned loops) const {
    std::string hex;
    for (const std::uint8_t byte : round.bytes) {
      hex += "0123456789abcdef"[byte >> 4];
      hex += "0123456789abcdef"[byte & 15];
    }
    std::string line(hex.size() + 64, '\0');
    const int size = std::snprintf(line.data(), line.size(), "%d %u %u %s\n", gettid(), round.cpu,
                                   loops, hex.c_str());
    if (write(log_, line.data(), static_cast<std::size_t>(size)) != size) Die("log");
  }

  void RunInThreads(unsigned count, char** steps) const {
    std::vector<std::jthread> threads;
    while (count-- > 0) threads.emplace_back([copy = *this, steps]() mutable { copy.Run(steps); });
  }

  void RunInChild(char** steps) {
    if (fork() == 0) return Run(steps);
    wait(nullptr);
  }

  int log_ = -1;
  unsigned loops_ = 1;
  unsigned rounds_ = 0;
  unsigned nap_ms_ = 0;
  unsigned aux_flags_ = 0;
};

}  // namespace
}  // namespace auxreel::test

int main(int /*argc*/, char** argv) { auxreel::test::Workload().Run(argv + 1); }

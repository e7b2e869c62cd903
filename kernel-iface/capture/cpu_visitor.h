#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

namespace auxreel {

// Makes a CPU publish the trace of the task that it runs, by running a thread of ours there for a
// moment: the driver publishes at every context switch. Unlike disabling the event, that leaves no
// hole in the trace, and costs the same however many threads have inherited the event, for each of
// which the kernel would call another CPU. One thread at a time may use it.
class CpuVisitor {
 public:
  CpuVisitor();
  ~CpuVisitor();

  // False if we could not get there in time, as when a real-time task has the CPU, or our cpuset
  // lacks it.
  bool Visit(std::int32_t cpu);

 private:
  using Clock = std::chrono::steady_clock;

  void Run();

  std::map<std::int32_t, Clock::time_point> avoided_until_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
  std::int32_t seen_on_ = -1;
  bool ending_ = false;

  std::thread thread_;
};

}  // namespace auxreel

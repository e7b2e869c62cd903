#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/bpf/trigger_abi.h"
#include "kernel-iface/bpf/uprobe.h"

struct ring_buffer;
struct triggers_bpf;  // NOLINT(readability-identifier-naming): bpftool's.

namespace auxreel {

// The trigger programs, loaded into the kernel. All of it hangs on descriptors, so it goes with
// this process however that ends. One thread may take hits while another does the rest.
class TriggerProbes {
 public:
  struct Options {
    TriggerSettings settings{};  // But for the namespace and our own pid.
    bool functions = false;
    bool exits = false;
  };

  // Loads only the programs that are needed. An error says why BPF is not to be had.
  static Result<std::unique_ptr<TriggerProbes>> Load(const Options& options);

  TriggerProbes(const TriggerProbes&) = delete;
  TriggerProbes& operator=(const TriggerProbes&) = delete;
  ~TriggerProbes();

  // For signals, exits and time off the CPU. Its future children are watched too.
  Result<> Watch(std::int32_t pid, WatchReason reason);

  // For `settings.in_cgroup`. Call it again, and a cgroup that has been made anew is followed.
  void WatchCgroup(const std::string& folder);

  // Puts a uprobe at `sites` of the open file, at first in the process of `tid` alone.
  Result<std::shared_ptr<Uprobe>> Place(std::int32_t tid, int file, const ProbeSites& sites,
                                        std::size_t trigger);

  // Readable when there are hits.
  [[nodiscard]] int hit_fd() const;

  // The oldest, and not so many that they would keep a storm's first trigger waiting.
  std::vector<TriggerHit> TakeHits();

  // Those that came faster than they were taken.
  [[nodiscard]] std::uint64_t lost_hits() const;

  // Calls of which the start was seen and then no end, or the end and no start.
  [[nodiscard]] std::uint64_t untimed_calls() const;

  // Those that have started, and are not yet known to have ended.
  [[nodiscard]] std::uint64_t CountOpenCalls() const;

  // For `settings.times_every_call`. The histogram holds still once the timing has stopped.
  struct Durations {
    std::vector<DurationBucket> buckets;  // Those that are not empty, the shortest calls first.
    std::uint64_t sum = 0;
    std::uint64_t min = 0;
  };
  void StopTiming();
  [[nodiscard]] Durations ReadDurations() const;

 private:
  TriggerProbes() = default;

  triggers_bpf* skeleton_ = nullptr;
  ring_buffer* hits_ = nullptr;
  std::vector<TriggerHit> taken_;
  Result<std::shared_ptr<const UprobeList>> uprobes_;
  bool follows_processes_ = false;
};

}  // namespace auxreel

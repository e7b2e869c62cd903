#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace auxreel {

inline constexpr std::uint64_t kDefaultAuxSample = 4 << 10;

// What to record: the WHAT of the command line, the config and requests.
struct CaptureSpec {
  // The target.
  std::vector<std::string> command;
  std::vector<std::int32_t> pids;
  std::vector<std::int32_t> tids;
  bool all_cpus = false;
  std::string cpus;  // "0,2-3"
  std::string cgroup;
  std::string unit;

  struct Event {
    std::string text;    // In perf's syntax; it may be a list, or hold groups.
    std::string filter;  // The --filter that follows it.
    bool operator==(const Event&) const = default;
  };
  std::vector<Event> events;  // None: PT where the host has it, else sampling with call chains.
  bool sched = false;
  bool power = false;
  bool io = false;

  std::optional<std::uint64_t> frequency;
  std::optional<std::uint64_t> period;
  std::string call_graph;     // "fp", "dwarf", "dwarf,SIZE" or "lbr"; -g is "fp".
  bool data_address = false;  // -d
  bool branch_any = false;    // -b
  bool weight = false;        // -W
  bool transaction = false;
  bool phys_data = false;
  std::string user_regs;  // "ax,bx" or "all"
  std::string intr_regs;

  bool per_thread = false;
  bool snapshot = false;
  std::optional<std::uint64_t> aux_sample;  // Bytes of trace in each sample.
  std::optional<std::uint64_t> aux_size;    // Bytes.
  std::optional<std::uint64_t> ring_size;   // Bytes; -m takes pages or a size.
  std::optional<std::uint32_t> wakeup_events;
  std::optional<std::uint64_t> watermark;  // Bytes.
  std::optional<std::chrono::nanoseconds> duration;

  bool operator==(const CaptureSpec&) const = default;
};

}  // namespace auxreel

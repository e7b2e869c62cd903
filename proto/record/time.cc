#include "proto/record/time.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <sstream>
#include <string>

#include "base/file.h"

namespace auxreel {
namespace {

std::filesystem::path NamespaceAt(const std::string& link) {
  std::error_code absent;
  return std::filesystem::read_symlink(link, absent);
}

// What our time namespace adds to CLOCK_MONOTONIC. timens_offsets describes the namespace of a
// process's children (proc_timens_show_offsets), which after an unshare(2) is not its own.
std::chrono::nanoseconds ReadNamespaceOffset() {
  const std::filesystem::path ours = NamespaceAt("/proc/self/ns/time");
  for (const std::string& process :
       {std::string("/proc/self"), fmt::format("/proc/{}", getppid())}) {
    if (NamespaceAt(process + "/ns/time_for_children") != ours) continue;
    std::istringstream lines(ReadFile(process + "/timens_offsets").value_or(""));
    std::string clock;
    std::int64_t seconds = 0;
    std::int64_t nanoseconds = 0;
    while (lines >> clock >> seconds >> nanoseconds) {
      if (clock != "monotonic") continue;
      return std::chrono::seconds(seconds) + std::chrono::nanoseconds(nanoseconds);
    }
  }
  return {};
}

}  // namespace

std::chrono::nanoseconds ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

PerfTime MonotonicNow() {
  static const std::chrono::nanoseconds kOffset = ReadNamespaceOffset();
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return {static_cast<std::uint64_t>((now - kOffset).count())};
}

}  // namespace auxreel

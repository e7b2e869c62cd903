#include "decoder/archive/file_age.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

WallTime ToWallTime(const auto& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

WallTime Now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return ToWallTime(time);
}

}  // namespace

FileAge AgeOf(int fd) {
  struct statx status{};
  statx(fd, "", AT_EMPTY_PATH, STATX_BTIME | STATX_MTIME | STATX_CTIME, &status);
  return {ToWallTime((status.stx_mask & STATX_BTIME) != 0 ? status.stx_btime : status.stx_mtime),
          ToWallTime(status.stx_ctime)};
}

std::optional<WallTime> LastWritten(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || S_ISFIFO(status.st_mode)) return std::nullopt;
  // A folder's own time is that of its last new part, which is from the start of the recording.
  if (S_ISDIR(status.st_mode)) return LastWritten(path + "/data");
  return ToWallTime(status.st_mtim);
}

std::optional<WallTime> ProcessStart(std::int32_t pid) {
  constexpr std::size_t kStartTime =
      19;  // Counted from the field after the name: proc_pid_stat(5).
  const std::string line = ReadFile(fmt::format("/proc/{}/stat", pid)).value_or("");
  const auto fields = Split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  const auto ticks = fields.size() > kStartTime ? ParseUnsigned(fields[kStartTime]) : std::nullopt;
  if (!ticks) return std::nullopt;
  const WallTime tick = WallTime(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK);
  return Now(CLOCK_REALTIME) - Now(CLOCK_BOOTTIME) + static_cast<WallTime::rep>(*ticks) * tick;
}

}  // namespace auxreel

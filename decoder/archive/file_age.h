// When files and processes of this host came to be, to tell which are younger than a recording.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace auxreel {

using WallTime = std::chrono::nanoseconds;  // Since 1970.

struct FileAge {
  WallTime born{};     // Where the file system does not say, the last write.
  WallTime changed{};  // Of the inode, which `cp -p` and `touch` cannot set back.
};
FileAge AgeOf(int fd);

std::optional<WallTime> LastWritten(const std::string& path);

// Nothing if there is no such process.
std::optional<WallTime> ProcessStart(std::int32_t pid);

}  // namespace auxreel

// The daemon's log: the journal under systemd, else standard error. Text is made safe for a
// terminal, and each level has a rate limit of its own, so that chatter cannot hide an error.
// Thread-safe.
#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace auxreel {

enum class LogLevel { kInfo, kWarning, kError };

void WriteLog(LogLevel level, std::string_view text);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace auxreel

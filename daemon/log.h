// The daemon's log: the journal under systemd, else standard error. Text is made safe for a
// terminal, and each level has a rate limit of its own, so that chatter cannot hide an error; so
// has each user, so that one cannot hide another's lines. Thread-safe.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace auxreel {

enum class LogLevel { kInfo, kWarning, kError };

// `user` is whose doing it is, if anybody's.
void WriteLog(LogLevel level, std::string_view text, std::optional<uid_t> user = {});

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(level, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogFor(std::optional<uid_t> user, LogLevel level, fmt::format_string<Args...> format,
            Args&&... args) {
  WriteLog(level, fmt::format(format, std::forward<Args>(args)...), user);
}

}  // namespace auxreel

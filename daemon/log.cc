// The one file that compiles spdlog.
#include "daemon/log.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/systemd_sink.h>

#include "base/escape.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kWindow{10};
constexpr unsigned kLinesInWindow = 100;
constexpr std::size_t kMaxLineBytes = 2048;

bool StandardErrorIsJournal() {
  const char* journal = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return journal != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == journal;
}

spdlog::logger MakeLogger() {
  if (StandardErrorIsJournal()) {
    return {"auxreeld", std::make_shared<spdlog::sinks::systemd_sink_st>()};
  }
  spdlog::logger logger("auxreeld", std::make_shared<spdlog::sinks::stderr_sink_st>());
  logger.set_pattern("%Y-%m-%d %T.%e auxreeld %l: %v");
  return logger;
}

struct Window {
  Clock::time_point end;
  unsigned lines = 0;
};

}  // namespace

void WriteLog(LogLevel level, std::string_view text, std::optional<uid_t> user) {
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  static std::mutex mutex;
  static spdlog::logger logger = MakeLogger();
  static std::map<std::optional<uid_t>, std::array<Window, kLevels.size()>> windows;

  std::string line(text.substr(0, kMaxLineBytes));
  std::ranges::replace(line, '\n', ' ');

  const std::lock_guard lock(mutex);
  const auto index = static_cast<std::size_t>(level);
  const auto write = [&](const std::string& safe) {
    logger.log(spdlog::source_loc{}, kLevels[index], spdlog::string_view_t(safe));
  };
  Window& window = windows[user][index];
  if (Clock::now() >= window.end) {
    if (window.lines > kLinesInWindow) {
      write(fmt::format("{} lines were left out", window.lines - kLinesInWindow));
    }
    window = {Clock::now() + kWindow};
  }
  if (++window.lines <= kLinesInWindow) write(TerminalText(line));
}

}  // namespace auxreel

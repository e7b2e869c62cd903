#include "base/message.h"

#include <unistd.h>

#include <cstdio>
#include <exception>
#include <new>
#include <system_error>

#include "base/escape.h"
#include "base/text.h"

namespace auxreel {
namespace {

bool IsShortage(const std::exception_ptr& thrown) {
  if (!thrown) return false;
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return true;
  } catch (const std::system_error& error) {
    return error.code() == std::errc::resource_unavailable_try_again;  // From std::thread.
  } catch (...) {
    return false;
  }
}

}  // namespace

std::string SafeMessage(std::string_view text) {
  constexpr std::string_view kIndent = "  ";
  std::string safe;
  for (const std::string_view line : Split(text, '\n')) {
    if (!safe.empty()) safe.append("\n").append(line.starts_with(kIndent) ? "" : kIndent);
    AppendTerminalText(safe, line);
  }
  return safe;
}

void PrintMessage(std::string_view program, std::string_view text) {
  std::fputs(std::string(program).append(": ").append(SafeMessage(text)).append("\n").c_str(),
             stderr);
}

int ReportError(std::string_view program, const Error& error) {
  if (error.kind == ErrorKind::kClosedPipe) return 0;
  PrintMessage(program, error.message);
  return error.kind == ErrorKind::kUsage ? 2 : error.kind == ErrorKind::kDamaged ? 3 : 1;
}

void ExitWhenOutOfMemory(const char* program, int status) {
  static const char* const name = program;
  static const int exit_status = status;
  static const std::terminate_handler usual = std::set_terminate([] {
    if (!IsShortage(std::current_exception())) return usual();
    std::fprintf(stderr,
                 "%s: out of memory or threads.\n"
                 "Raise the limits (ulimit -v, ulimit -u), or use fewer jobs (-j).\n",
                 name);
    _exit(exit_status);
  });
}

}  // namespace auxreel

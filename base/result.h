// How failures travel: a Result holds a value or an Error.
#pragma once

#include <cerrno>
#include <string>
#include <utility>

#include <fmt/core.h>
#include <tl/expected.hpp>

namespace auxreel {

// Decides a program's exit status.
enum class ErrorKind {
  kFailed,
  kUsage,       // The request itself is wrong.
  kDamaged,     // The input was cut short or damaged; all before that point was delivered.
  kClosedPipe,  // The reader of our output went away. Ends a program quietly.
};

// A failure that a user can cause. The message names the cause and, on a second line, the remedy.
struct Error {
  std::string message;
  ErrorKind kind = ErrorKind::kFailed;
  int errnum = 0;  // The errno behind it, if there was one.
};

template <typename T = void>
using Result = tl::expected<T, Error>;

using Failure = tl::unexpected<Error>;

template <typename... Args>
Failure Fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fmt::format(format, std::forward<Args>(args)...), kind});
}

template <typename... Args>
Failure Fail(fmt::format_string<Args...> format, Args&&... args) {
  return Fail(ErrorKind::kFailed, format, std::forward<Args>(args)...);
}

// "`what`: " and the description of `errnum`.
Failure SystemFailure(int errnum, const std::string& what);

// The same for the current errno.
template <typename... Args>
Failure FailErrno(fmt::format_string<Args...> format, Args&&... args) {
  const int errnum = errno;
  return SystemFailure(errnum, fmt::format(format, std::forward<Args>(args)...));
}

// `error`, with "`context`: " before its message.
Failure WithContext(Error error, const std::string& context);

}  // namespace auxreel

// Returns the error of a failed Result from the calling function.
#define AUXREEL_TRY(expression)                                    \
  do {                                                             \
    if (auto auxreel_tried = (expression); !auxreel_tried)         \
      return ::auxreel::Failure(std::move(auxreel_tried).error()); \
  } while (false)

// The same, and assigns the value: AUXREEL_ASSIGN(const auto size, ParseSize(text));
#define AUXREEL_ASSIGN(target, expression) AUXREEL_ASSIGN_AT(__LINE__, target, expression)
#define AUXREEL_ASSIGN_AT(line, target, expression) AUXREEL_ASSIGN_VIA(line, target, expression)
#define AUXREEL_ASSIGN_VIA(line, target, expression)                               \
  auto result_##line = (expression);                                               \
  if (!result_##line) return ::auxreel::Failure(std::move(result_##line).error()); \
  target = *std::move(result_##line)

#include "base/result.h"

#include <system_error>

#include "base/escape.h"

namespace auxreel {

Failure SystemFailure(int errnum, const std::string& what) {
  return Failure(
      Error{.message = TerminalText(what) + ": " + std::generic_category().message(errnum),
            .kind = errnum == EPIPE ? ErrorKind::kClosedPipe : ErrorKind::kFailed,
            .errnum = errnum});
}

Failure WithContext(Error error, const std::string& context) {
  error.message = TerminalText(context) + ": " + error.message;
  return Failure(std::move(error));
}

}  // namespace auxreel

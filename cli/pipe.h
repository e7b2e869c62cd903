// Both ends of a pipe, which close on exec.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

struct Pipe {
  static Result<Pipe> Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot make a pipe");
    return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
  }

  UniqueFd read_end;
  UniqueFd write_end;
};

}  // namespace auxreel

#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// A command that is forked, and held before its exec until its events are open. Owned by the drain
// thread.
class ChildCommand {
 public:
  static Result<std::unique_ptr<ChildCommand>> Fork(std::vector<std::string> words);

  ChildCommand(const ChildCommand&) = delete;
  ChildCommand& operator=(const ChildCommand&) = delete;
  ~ChildCommand();

  // Returns once it has been executed, or could not be.
  Result<> Release();

  // Its status as a shell reports it, if it exits within `timeout`.
  std::optional<int> Wait(std::chrono::milliseconds timeout = {});

  // Asks it to end. Dying of our signal is no failure of its own, so that gives status 0.
  std::optional<int> Terminate();

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Readable once it has exited.
  [[nodiscard]] int exit_fd() const { return pidfd_.get(); }

 private:
  ChildCommand() = default;

  std::string program_;
  pid_t pid_ = -1;
  UniqueFd pidfd_;
  UniqueFd cork_;  // The child waits for a byte here, and answers only if exec fails.
  std::optional<int> status_;
};

}  // namespace auxreel

// Starts a command under the emulator, and ends it. This is all of the emulator that needs the
// system; it never reads what the command writes. Owned by one thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel-iface/procfs/live_files.h"
#include "proto/event/capture_spec.h"

namespace auxreel {

struct EmulatorOptions {
  // The command's standard input and output, where they are not ours.
  int stdin_fd = -1;
  int stdout_fd = -1;

  // Closes all other descriptors but standard error, as a service must.
  bool close_other_fds = false;

  // Runs it as this user, with no capabilities. That takes CAP_SETUID and CAP_SETGID.
  std::optional<FileRights> user;
};

// What the reader of a command's trace needs of the command itself.
class EmulatorHost {
 public:
  virtual ~EmulatorHost() = default;

  // The next Check() sends the command SIGTERM, and one two seconds later SIGKILL.
  virtual void Stop() = 0;

  // The command's status as a shell reports it, once it has ended; zero if we ended it.
  virtual std::optional<int> Check() = 0;
};

// One that is destroyed without Stop() leaves the command running, untraced.
class EmulatedCommand final : public EmulatorHost {
 public:
  // Starts `spec.command`, to be stopped after `spec.duration`.
  static Result<std::unique_ptr<EmulatedCommand>> Start(const CaptureSpec& spec,
                                                        const EmulatorOptions& options);
  ~EmulatedCommand() override;

  void Stop() override;
  std::optional<int> Check() override;

  // What it shares with ReadEmulator().
  [[nodiscard]] int memory() const { return memory_.get(); }
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  using Clock = std::chrono::steady_clock;

  EmulatedCommand() = default;
  void Signal(int signal);

  UniqueFd memory_;
  UniqueFd recorder_lock_;
  pid_t pid_ = 0;
  std::optional<uid_t> user_;
  Clock::time_point next_signal_ = Clock::time_point::max();
  bool stopped_ = false;
  int signal_sent_ = 0;
  std::optional<int> exit_status_;
};

// The path of the Valgrind tool.
Result<std::string> FindEmulator();

}  // namespace auxreel

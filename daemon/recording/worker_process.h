// The daemon's hold on one worker: starts it, gives it commands, and kills it if it crashes, hangs
// or breaks the rules. No call waits for a worker without bound. Owned by its source's thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "daemon/ipc/message_window.h"
#include "daemon/ipc/shared_segment.h"
#include "daemon/recording/launcher.h"
#include "daemon/worker/calls.h"

namespace auxreel {

class WorkerProcess {
 public:
  using Clock = std::chrono::steady_clock;

  class Host {
   public:
    virtual ~Host() = default;

    // Called before each of the worker's messages, and twenty times a second while there is none.
    // The worker is killed if it fails.
    virtual Result<> Oversee() = 0;

    // How long the worker may say nothing without running at all. One that runs has thrice that.
    [[nodiscard]] virtual Clock::duration Patience() const = 0;

    // Any but call::Done. It must call Reply() once.
    virtual void Serve(call::Request& request) = 0;
  };

  struct Sizes {
    std::size_t queue_bytes = 0;
    std::size_t max_message_bytes = 0;
  };

  struct Resident {
    std::uint64_t own = 0;
    std::uint64_t shared = 0;
  };

  // The first command must be call::Setup.
  static Result<std::unique_ptr<WorkerProcess>> Start(Launcher& launcher, Sizes sizes, Host& host);

  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Fails only if the worker is dead, as it is for every later call.
  template <typename Command>
  Result<typename Command::Answer> Call(Command command, int file = -1) {
    typename Command::Answer answer{};
    AUXREEL_TRY(Exchange(std::move(command), file, [&](Unpacker& in) { Unpack(in, answer); }));
    return answer;
  }

  template <typename T>
  void Reply(const T& reply) {
    window_.Send(-1, reply);
  }
  void Reply(const call::File& file);

  // The first reason counts.
  void Kill(Error why);
  [[nodiscard]] const std::optional<Error>& death() const { return death_; }

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] const std::shared_ptr<SharedSegment>& segment() const { return segment_; }
  [[nodiscard]] const std::string& last_words() const { return window_.text(); }

  [[nodiscard]] std::chrono::nanoseconds CpuTime() const;
  [[nodiscard]] std::optional<Resident> MeasureMemory() const;

 private:
  WorkerProcess(pid_t pid, UniqueFd socket, std::shared_ptr<SharedSegment> segment,
                std::size_t max_message_bytes, Host& host);

  Result<> Exchange(const call::Command& command, int file,
                    const std::function<void(Unpacker&)>& read_answer);
  bool Wait();
  void NoteSilence(Clock::duration time);
  [[nodiscard]] Error ExplainEnd() const;

  const pid_t pid_;  // Not reaped before the destructor, so it is never another process's.
  clockid_t cpu_clock_ = 0;
  const std::shared_ptr<SharedSegment> segment_;
  Host& host_;
  MessageWindow window_;
  std::optional<Error> death_;

  // Only time spent in Wait() counts, so a daemon that was stopped itself blames nobody.
  Clock::duration silent_{};
  Clock::duration idle_{};
  std::chrono::nanoseconds cpu_seen_{};
};

}  // namespace auxreel

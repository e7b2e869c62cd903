#include "kernel-iface/capture/child_command.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <system_error>

namespace auxreel {
namespace {

constexpr int kCannotRun = 127;
constexpr int kSignalBase = 128;

// After fork in a program with threads, so only async-signal-safe calls.
[[noreturn]] void RunChild(int cork, char* const* argv) {
  sigset_t none;
  sigemptyset(&none);
  if (char go = 0; TEMP_FAILURE_RETRY(read(cork, &go, 1)) == 1) {
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execvp(argv[0], argv);
    const int errnum = errno;
    send(cork, &errnum, sizeof errnum, MSG_NOSIGNAL);
  }
  _exit(kCannotRun);
}

}  // namespace

Result<std::unique_ptr<ChildCommand>> ChildCommand::Fork(std::vector<std::string> words) {
  std::unique_ptr<ChildCommand> command(new ChildCommand);
  command->program_ = words.front();
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot start {}", words.front());
  }
  command->cork_.reset(ends[0]);
  const UniqueFd child_end(ends[1]);
  command->pid_ = fork();
  if (command->pid_ == 0) {
    close(ends[0]);
    RunChild(ends[1], argv.data());
  }
  if (command->pid_ > 0)
    command->pidfd_.reset(static_cast<int>(syscall(SYS_pidfd_open, command->pid_, 0)));
  if (!command->pidfd_) return FailErrno("cannot start {}", words.front());
  return command;
}

ChildCommand::~ChildCommand() {
  if (!cork_ || pid_ <= 0) return;
  // It was never executed.
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

Result<> ChildCommand::Release() {
  int errnum = 0;
  send(cork_.get(), "", 1, MSG_NOSIGNAL);
  if (TEMP_FAILURE_RETRY(read(cork_.get(), &errnum, sizeof errnum)) <= 0) {
    cork_.reset();
    return {};
  }
  return Failure(Error{
      .message =
          fmt::format("cannot run '{}': {}.\n{}", program_, std::generic_category().message(errnum),
                      errnum == ENOENT ? "Check its spelling, PATH, and a script's #! line."
                                       : "Check that it is a program that you may execute."),
      .errnum = errnum});
}

std::optional<int> ChildCommand::Wait(std::chrono::milliseconds timeout) {
  pollfd exit{.fd = pidfd_.get(), .events = POLLIN};
  if (!status_ && poll(&exit, 1, static_cast<int>(timeout.count())) == 1) {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    status_ = WIFSIGNALED(status) ? kSignalBase + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

std::optional<int> ChildCommand::Terminate() {
  if (Wait()) return status_;
  kill(pid_, SIGTERM);
  if (Wait(std::chrono::seconds(2)) == kSignalBase + SIGTERM) status_ = 0;
  return status_;
}

}  // namespace auxreel

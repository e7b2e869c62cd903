#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "base/check.h"
#include "base/file.h"
#include "base/text.h"
#include "tests/support/paths.h"

namespace auxreel::test {
namespace {

// Less than CTest gives a test, so that the failure says what hung.
constexpr std::chrono::seconds kLongestWait{270};

bool EndsInTime(pid_t pid) {
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  AUXREEL_CHECK(process);
  pollfd ended{.fd = process.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&ended, 1, kLongestWait / std::chrono::milliseconds(1))) == 1;
}

UniqueFd Scratch() {
  UniqueFd fd(memfd_create("output", MFD_CLOEXEC));
  AUXREEL_CHECK(fd && fcntl(fd.get(), F_SETFL, O_APPEND) == 0);
  return fd;
}

std::string Contents(const UniqueFd& fd) {
  return ReadFile(fmt::format("/proc/self/fd/{}", fd.get()), SIZE_MAX).value();
}

}  // namespace

Process::Process(const std::string& command) : out_(Scratch()), err_(Scratch()) {
  const std::string script = fmt::format("PATH='{}':$PATH; {}", BuildPath("bin"), command);
  pid_ = fork();
  AUXREEL_CHECK(pid_ >= 0);
  setpgid(pid_, 0);  // In both processes: either may run first.
  if (pid_ > 0) return;
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(out_.get(), STDOUT_FILENO);
  dup2(err_.get(), STDERR_FILENO);
  execl("/bin/bash", "bash", "-o", "pipefail", "-c", script.c_str(), nullptr);
  _exit(127);
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  Reap(0);
}

std::string Process::out() const { return Contents(out_); }

std::string Process::err() const { return Contents(err_); }

void Process::Signal(int signal) const { kill(pid_, signal); }

bool Process::Running() {
  Reap(WNOHANG);
  return !status_;
}

Outcome Process::Wait() {
  if (Running() && !EndsInTime(pid_)) {
    ADD_FAILURE() << "a command did not end in " << kLongestWait.count() << " s, and is killed: "
                  << ReadFile(fmt::format("/proc/{}/cmdline", pid_)).value_or("") << '\n'
                  << err();
    kill(-pid_, SIGKILL);
  }
  Reap(0);
  return {.status = status_.value_or(-1), .out = out(), .err = err()};
}

void Process::Reap(int options) {
  int status = 0;
  if (status_ || TEMP_FAILURE_RETRY(waitpid(pid_, &status, options)) != pid_) return;
  status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Outcome Shell(const std::string& command) { return Process(command).Wait(); }

bool WaitUntil(const std::function<bool()>& condition, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

std::vector<std::string> Lines(std::string_view text) {
  const auto lines = Split(text, '\n');
  return {lines.begin(), lines.end()};
}

std::size_t CountOf(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; ++count) {
    at = text.find(part, at + part.size());
  }
  return count;
}

std::string Difference(const std::vector<std::string>& ours,
                       const std::vector<std::string>& theirs) {
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  if (our == ours.end() && their == theirs.end()) return "";
  return fmt::format("line {} of {} and {}: '{}' against '{}'", our - ours.begin() + 1, ours.size(),
                     theirs.size(), our == ours.end() ? "" : *our,
                     their == theirs.end() ? "" : *their);
}

Outcome Must(const std::string& command) {
  Outcome outcome = Shell(command);
  EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.out.substr(0, 4096) << outcome.err;
  return outcome;
}

bool Says(const Process& process, std::string_view text) {
  return WaitUntil([&] { return process.err().find(text) != std::string::npos; });
}

}  // namespace auxreel::test

#include "kernel-iface/emulator/emulated_command.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/close_range.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <vector>

#include "base/file.h"
#include "kernel-iface/emulator/pt_terms.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "kernel-iface/emulator/true_path.h"

namespace auxreel {
namespace {

constexpr auto kTimeToExit = std::chrono::seconds(2);  // Between SIGTERM and SIGKILL.

std::vector<char*> EnvironmentForCommand() {
  const std::string ours = fmt::format("{}=", kTruePathVariable);
  std::vector<char*> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(ours)) environment.push_back(*variable);
  }
  environment.push_back(nullptr);
  return environment;
}

bool BecomeUser(const FileRights& user) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0 &&
         syscall(SYS_setresgid, user.gid, user.gid, user.gid) == 0 &&
         syscall(SYS_setresuid, user.uid, user.uid, user.uid) == 0 &&
         syscall(SYS_capset, &header, none.data()) == 0;
}

bool Inherit(int fd, int as) {
  return fd < 0 || (fd == as ? fcntl(fd, F_SETFD, 0) : dup2(fd, as)) >= 0;
}

// In the child of a process with threads, so with system calls only.
bool PrepareChild(const EmulatorOptions& options, int memory) {
  return (!options.close_other_fds || close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) == 0) &&
         Inherit(options.stdin_fd, STDIN_FILENO) && Inherit(options.stdout_fd, STDOUT_FILENO) &&
         Inherit(memory, memory) && (!options.user || BecomeUser(*options.user));
}

Result<pid_t> Spawn(std::vector<std::string> arguments, const EmulatorOptions& options,
                    int memory) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  const std::vector<char*> environment = EnvironmentForCommand();
  // The command's user need not be able to reach the tool's folder.
  AUXREEL_ASSIGN(const UniqueFd tool, OpenFile(arguments[0], O_PATH));
  AUXREEL_ASSIGN(Pipe failure, Pipe::Open());

  const pid_t pid = fork();
  if (pid < 0) return FailErrno("cannot start the emulator");
  int error = 0;
  if (pid == 0) {
    if (PrepareChild(options, memory)) {
      syscall(SYS_execveat, tool.get(), "", pointers.data(), environment.data(), AT_EMPTY_PATH);
    }
    error = errno;
    _exit(write(failure.write_end.get(), &error, sizeof error) < 0 ? 126 : 127);
  }
  failure.write_end.reset();
  if (TEMP_FAILURE_RETRY(read(failure.read_end.get(), &error, sizeof error)) <= 0) return pid;
  waitpid(pid, nullptr, 0);
  return SystemFailure(error, "cannot run " + arguments[0]);
}

Result<std::vector<std::string>> ToolArguments(const std::vector<std::string>& command,
                                               int memory) {
  std::vector<std::string> arguments(emulator::kFirstProgramArgument);
  AUXREEL_ASSIGN(arguments[0], FindEmulator());
  const auto path = FindProgram(command.front());
  if (!path) return Fail("cannot run {}: there is no such command on PATH", command.front());
  arguments[emulator::kMemoryArgument] = std::to_string(memory);
  arguments[emulator::kProgramArgument] = "-1";
  arguments[emulator::kSignalMaskArgument] =
      "0";  // What we block for our own sake is not for the command.
  arguments[emulator::kPathArgument] = *path;
  arguments.insert(arguments.end(), command.begin(), command.end());
  return arguments;
}

}  // namespace

Result<std::string> FindEmulator() {
  std::error_code ignored;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::string path = self.parent_path().parent_path() / "lib/auxreel/auxreel-emulator";
  if (access(path.c_str(), X_OK) == 0) return path;
  return Fail("the emulator is missing: {}\nInstall the package auxreel-emulator.", path);
}

Result<std::unique_ptr<EmulatedCommand>> EmulatedCommand::Start(const CaptureSpec& spec,
                                                                const EmulatorOptions& options) {
  AUXREEL_TRY(emulator::EmulatedPtConfig(spec));
  AUXREEL_ASSIGN(const std::size_t ring_size, emulator::RingSizeOf(spec));
  std::unique_ptr<EmulatedCommand> command(new EmulatedCommand);
  AUXREEL_ASSIGN(command->memory_, emulator::CreateSharedMemory(ring_size));
  AUXREEL_ASSIGN(command->recorder_lock_, emulator::LockAsRecorder(command->memory()));
  AUXREEL_ASSIGN(auto arguments, ToolArguments(spec.command, command->memory()));
  AUXREEL_ASSIGN(command->pid_, Spawn(std::move(arguments), options, command->memory()));
  if (options.user) command->user_ = options.user->uid;
  if (spec.duration) command->next_signal_ = Clock::now() + *spec.duration;
  return command;
}

EmulatedCommand::~EmulatedCommand() {
  if (exit_status_ || !stopped_) return;
  Signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void EmulatedCommand::Stop() {
  stopped_ = true;
  if (signal_sent_ == 0) next_signal_ = Clock::now();
}

std::optional<int> EmulatedCommand::Check() {
  if (exit_status_) return exit_status_;
  if (int status = 0; waitpid(pid_, &status, WNOHANG) != 0) {
    recorder_lock_.reset();  // Children that outlive it are left in peace.
    if (!WIFSIGNALED(status)) return exit_status_ = WEXITSTATUS(status);
    return exit_status_ = WTERMSIG(status) == signal_sent_ ? 0 : 128 + WTERMSIG(status);
  }
  if (Clock::now() >= next_signal_) {
    Signal(signal_sent_ == 0 ? SIGTERM : SIGKILL);
    next_signal_ = Clock::now() + kTimeToExit;
  }
  return std::nullopt;
}

// Without CAP_KILL, only the same user may send it. Credentials belong to a thread, and with its
// real and saved ids unchanged, that user cannot signal the thread in turn.
void EmulatedCommand::Signal(int signal) {
  signal_sent_ = signal;
  if (kill(pid_, signal) == 0 || !user_) return;
  const uid_t ours = geteuid();
  if (syscall(SYS_setresuid, -1, *user_, -1) != 0) return;
  kill(pid_, signal);
  syscall(SYS_setresuid, -1, ours, -1);
}

}  // namespace auxreel

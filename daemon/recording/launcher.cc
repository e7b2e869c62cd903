#include "daemon/recording/launcher.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>
#include <system_error>
#include <vector>

#include "daemon/worker/calls.h"
#include "kernel-iface/capture/service_thread.h"
#include "proto/wire/protocol.h"

namespace auxreel {
namespace {

// Of the daemon's environment, a worker gets what the loader, a replay and instrumented builds use.
constexpr auto kWorkerVariables = std::to_array<std::string_view>(
    {"LD_LIBRARY_PATH=", "HOME=", "PERF_BUILDID_DIR=", "TMPDIR=", "ASAN_OPTIONS=", "UBSAN_OPTIONS=",
     "TSAN_OPTIONS=", "LLVM_PROFILE_FILE="});

// TSan knows descriptors by their numbers, and would take this table's for the others'.
void CloseInOwnTable(int fd) { syscall(SYS_close, fd); }

// ReceiveDatagram(), out of TSan's sight for the same reason. False if the other end is closed.
bool ReceiveInOwnTable(int requests, int& segment_id, int& socket) {
  iovec data{&segment_id, sizeof segment_id};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof socket)> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof socket)};
  if (TEMP_FAILURE_RETRY(syscall(SYS_recvmsg, requests, &message, MSG_CMSG_CLOEXEC)) <= 0) {
    return false;
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  socket = header != nullptr ? Load<int>(CMSG_DATA(header)) : -1;
  return true;
}

// A pid, or minus an errno.
int SpawnWorker(const std::string& program, int segment_id, int socket) {
  std::string name = kWorkerName;
  std::string segment = std::to_string(segment_id);
  const std::array<char*, 3> arguments{name.data(), segment.data(), nullptr};
  std::vector<char*> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto names_it = [&](auto start) {
      return std::string_view(*variable).starts_with(start);
    };
    if (std::ranges::any_of(kWorkerVariables, names_it)) environment.push_back(*variable);
  }
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, kWorkerSocket);
  posix_spawn_file_actions_adddup2(&actions, kWorkerSocket, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, kWorkerSocket + 1);

  // In a group of its own, it is spared the terminal's Ctrl-C, and can deliver the tail.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(),
                                environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error != 0 ? -error : pid;
}

ByteSpan BytesOfNumber(const int& number) { return std::as_bytes(std::span(&number, 1)); }

}  // namespace

Result<std::unique_ptr<Launcher>> Launcher::Start(const std::string& program) {
  AUXREEL_ASSIGN(SocketPair sockets, SocketPair::Open());
  UniqueFd doorbells(epoll_create1(EPOLL_CLOEXEC));
  if (!doorbells) return FailErrno("cannot make an epoll descriptor");
  std::unique_ptr<Launcher> launcher(new Launcher(std::move(sockets), std::move(doorbells)));
  try {
    launcher->thread_ =
        StartServiceThread("auxreel-launch", [&self = *launcher, program] { self.Serve(program); });
  } catch (const std::system_error& error) {
    return SystemFailure(error.code().value(), "cannot start a thread");
  }
  if (const int reply = launcher->AwaitReply(); reply < 0) {
    return SystemFailure(-reply, "cannot give a thread descriptors of its own");
  }
  return launcher;
}

Launcher::~Launcher() {
  shutdown(sockets_.ours.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void Launcher::Serve(const std::string& program) const {
  const int requests = sockets_.theirs.get();
  int reply = unshare(CLONE_FILES) == 0 ? 0 : -errno;
  if (reply == 0) {
    for (int fd = STDERR_FILENO + 1; fd < requests; ++fd) CloseInOwnTable(fd);
    closefrom(requests + 1);
  }
  while (SendDatagram(requests, BytesOfNumber(reply))) {
    int segment_id = 0;
    int socket = -1;
    if (!ReceiveInOwnTable(requests, segment_id, socket)) return;
    reply = SpawnWorker(program, segment_id, socket);
    CloseInOwnTable(socket);
  }
}

int Launcher::AwaitReply() const {
  std::array<std::byte, sizeof(int)> reply{};
  return ReceiveDatagram(sockets_.ours.get(), reply) ? Load<int>(reply.data()) : -EPIPE;
}

Result<pid_t> Launcher::Launch(int segment_id, int socket) {
  const std::lock_guard lock(mutex_);
  const int reply =
      SendDatagram(sockets_.ours.get(), BytesOfNumber(segment_id), socket) ? AwaitReply() : -errno;
  if (reply > 0) return reply;
  const Failure failure = SystemFailure(-reply, "cannot start a worker");
  if (reply != -EAGAIN && reply != -ENOMEM) return failure;
  return Refuse(Refusal::kLimitReached,
                "{}.\nStop a recording, or raise the daemon's limits (TasksMax=, ulimit -u).",
                failure.value().message);
}

// With EPOLLET each write is an event, though nobody reads. It leaves the set with its worker.
Result<UniqueFd> Launcher::NewDoorbell() const {
  UniqueFd doorbell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (!doorbell || epoll_ctl(doorbells_.get(), EPOLL_CTL_ADD, doorbell.get(), &event) != 0) {
    return FailErrno("cannot make a worker's doorbell");
  }
  return doorbell;
}

void Launcher::ResetDoorbells() const {
  std::array<epoll_event, 64> events;
  epoll_wait(doorbells_.get(), events.data(), static_cast<int>(events.size()), 0);
}

}  // namespace auxreel

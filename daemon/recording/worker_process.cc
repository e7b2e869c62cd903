#include "daemon/recording/worker_process.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "kernel-iface/procfs/helpers.h"
#include "kernel-iface/procfs/lines.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kWatchStep{50};
constexpr int kRunningPatience = 3;

// A process closes its descriptors a moment before it can be waited for.
constexpr std::chrono::milliseconds kExitStep{2};
constexpr int kExitSteps = 500;

// In memory or in swap, whether or not a process has the pages mapped. 0 if /proc does not say.
std::uint64_t BytesInSegment(int id) {
  constexpr std::size_t kId = 1;
  constexpr std::size_t kRss = 14;
  constexpr std::size_t kSwap = 15;
  const std::string table = ReadFile("/proc/sysvipc/shm").value_or("");
  const std::string wanted = std::to_string(id);
  for (const std::string_view line : Split(table, '\n')) {
    const auto fields = Split(line, ' ');
    if (fields.size() <= kSwap || fields[kId] != wanted) continue;
    return ParseUnsigned(fields[kRss]).value_or(0) + ParseUnsigned(fields[kSwap]).value_or(0);
  }
  return 0;
}

}  // namespace

WorkerProcess::WorkerProcess(pid_t pid, UniqueFd socket, std::shared_ptr<SharedSegment> segment,
                             std::size_t max_message_bytes, Host& host)
    : pid_(pid),
      segment_(std::move(segment)),
      host_(host),
      window_(std::move(socket), segment_->window(), max_message_bytes, [this] { return Wait(); }) {
  SetHelper(pid_, true);
  clock_getcpuclockid(pid_, &cpu_clock_);
}

Result<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(Launcher& launcher, Sizes sizes,
                                                            Host& host) {
  AUXREEL_ASSIGN(auto segment, SharedSegment::Create(sizes.queue_bytes));
  AUXREEL_ASSIGN(SocketPair sockets, SocketPair::Open());
  AUXREEL_ASSIGN(const pid_t pid, launcher.Launch(segment->id(), sockets.theirs.get()));
  return std::unique_ptr<WorkerProcess>(new WorkerProcess(
      pid, std::move(sockets.ours), std::move(segment), sizes.max_message_bytes, host));
}

WorkerProcess::~WorkerProcess() {
  kill(pid_, SIGKILL);
  SetHelper(pid_, false);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void WorkerProcess::Kill(Error why) {
  if (!death_) death_ = std::move(why);
  kill(pid_, SIGKILL);
}

Result<> WorkerProcess::Exchange(const call::Command& command, int file,
                                 const std::function<void(Unpacker&)>& read_answer) {
  bool sound = !death_ && window_.Send(file, command);
  while (sound && !death_) {
    silent_ = idle_ = {};
    call::Request request;
    sound = window_.Receive([&](Unpacker& in) {
      Unpack(in, request);
      if (std::holds_alternative<call::Done>(request)) read_answer(in);
    });
    if (!sound) break;
    if (std::holds_alternative<call::Done>(request)) return {};
    host_.Serve(request);
  }
  if (!death_) Kill(ExplainEnd());
  return Failure(*death_);
}

void WorkerProcess::Reply(const call::File& file) {
  window_.Send(file ? file->get() : -1, file.map([](const UniqueFd& fd) { return bool{fd}; }));
}

bool WorkerProcess::Wait() {
  while (!death_) {
    const Clock::time_point start = Clock::now();
    pollfd socket{.fd = window_.socket(), .events = POLLIN};
    const bool ready = poll(&socket, 1, kWatchStep.count()) > 0;
    NoteSilence(std::min<Clock::duration>(Clock::now() - start, 2 * kWatchStep));
    if (const Result<> overseen = host_.Oversee(); !overseen) Kill(overseen.error());
    if (ready) break;
  }
  return !death_;
}

void WorkerProcess::NoteSilence(Clock::duration time) {
  silent_ += time;
  if (silent_ < kWatchStep) return;
  const std::chrono::nanoseconds cpu = CpuTime();
  idle_ = std::exchange(cpu_seen_, cpu) == cpu ? idle_ + time : Clock::duration();
  const Clock::duration patience = host_.Patience();
  if (idle_ < patience && silent_ < kRunningPatience * patience) return;
  Kill(
      {fmt::format("its worker made no progress for {}, and was killed.\n"
                   "If its files are only large or slow, raise worker_timeout.",
                   FormatDuration(idle_ < patience ? kRunningPatience * patience : patience))});
}

Error WorkerProcess::ExplainEnd() const {
  siginfo_t end{};
  for (int step = 0; window_.hung_up() && step < kExitSteps; ++step) {
    waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_pid != 0) break;
    std::this_thread::sleep_for(kExitStep);
  }
  if (end.si_pid == 0) return {"its worker sent what makes no sense, and was killed."};
  if (end.si_code != CLD_EXITED) {
    return {fmt::format("its worker {} signal {} ({}).",
                        end.si_status == SIGKILL ? "was killed by" : "crashed with", end.si_status,
                        sigdescr_np(end.si_status) != nullptr ? sigdescr_np(end.si_status) : "?")};
  }
  if (end.si_status == kWorkerOutOfMemory) {
    return {
        "its worker ran out of memory or threads.\n"
        "Raise max_memory, max_memory_per_user or the daemon's own limits."};
  }
  return {fmt::format("its worker ended with status {}.\nThe daemon's log may say why.",
                      end.si_status)};
}

std::chrono::nanoseconds WorkerProcess::CpuTime() const { return ReadClock(cpu_clock_); }

std::optional<WorkerProcess::Resident> WorkerProcess::MeasureMemory() const {
  const std::string status = ReadFile(fmt::format("/proc/{}/status", pid_)).value_or("");
  const auto bytes = [&](std::string_view name) {
    const auto field = StatusField(status, name);
    return field.empty() ? 0 : ParseUnsigned(field[0]).value_or(0) << 10;
  };
  // RssShmem has only those of the segment's pages that the worker keeps mapped.
  const Resident resident{bytes("RssAnon") + bytes("VmSwap") + bytes("VmPTE"),
                          std::max(bytes("RssShmem"), BytesInSegment(segment_->id()))};
  return resident.own != 0 ? std::optional(resident) : std::nullopt;
}

}  // namespace auxreel

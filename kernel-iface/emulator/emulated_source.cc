#include "kernel-iface/emulator/emulated_source.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/shm.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>

#include "base/file.h"
#include "base/units.h"
#include "kernel-iface/emulator/launch.h"
#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/pt_terms.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "kernel-iface/emulator/slot_drain.h"
#include "kernel-iface/emulator/true_path.h"

namespace auxreel {
namespace emulator {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSweepInterval = 10ms;
constexpr auto kTimeToExit = 2s;  // Between SIGTERM and SIGKILL.
constexpr std::uint64_t kMinAuxSize = std::uint64_t{64} << 10;
constexpr std::uint64_t kDefaultAuxSize = std::uint64_t{1} << 20;
constexpr std::uint64_t kMaxAuxSize = std::uint64_t{256} << 20;

struct Detach {
  void operator()(SharedMemory* shared) const {
    shared->detached = true;
    shmdt(shared);
  }
};
using Segment = std::unique_ptr<SharedMemory, Detach>;

Result<std::string> FindQemu() {
  if (const auto path = FindProgram("qemu-x86_64"))
    return std::filesystem::absolute(*path).string();
  return Fail(
      "the emulator needs qemu-x86_64, which is not on PATH.\nInstall the qemu-user package.");
}

Result<std::string> FindPlugin() {
  std::error_code ignored;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::string path = self.parent_path().parent_path() / "lib/auxreel/qemu-plugin.so";
  if (access(path.c_str(), R_OK) == 0) return path;
  return Fail("the emulator's plugin is missing: {}\nIt belongs with this program; install both.",
              path);
}

Result<Segment> CreateSegment(const CaptureSpec& spec) {
  AUXREEL_ASSIGN(const std::uint64_t config, EmulatedPtConfig(spec));
  AUXREEL_ASSIGN(const std::string qemu, FindQemu());
  AUXREEL_ASSIGN(const std::string plugin, FindPlugin());
  if (spec.aux_size > kMaxAuxSize) {
    return Fail(ErrorKind::kUsage, "the emulator's --aux-size is at most {}; it loses no trace",
                FormatSize(kMaxAuxSize));
  }
  const std::size_t aux_size =
      std::bit_ceil(std::max(spec.aux_size.value_or(kDefaultAuxSize), kMinAuxSize));
  const std::size_t size = sizeof(SharedMemory) + kMaxThreads * SharedMemory::RingBytes(aux_size);
  const int id = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600);
  if (id < 0) return FailErrno("cannot get {} of shared address space", FormatSize(size));
  void* memory = shmat(id, nullptr, 0);
  shmctl(id, IPC_RMID, nullptr);  // It goes with its last user, and can be attached until then.
  if (reinterpret_cast<std::intptr_t>(memory) == -1) {
    return FailErrno("cannot map {} of shared address space", FormatSize(size));
  }
  Segment shared(static_cast<SharedMemory*>(memory));  // Zeroed, which is the right start.
  shared->pt_config = config;
  shared->aux_size = aux_size;
  shared->recorder_pid = getpid();
  shared->segment_id = id;
  SetText(shared->qemu_path, qemu);
  SetText(shared->plugin_path, plugin);
  sem_init(&shared->doorbell, 1, 0);
  shared->clock = kFirstTick;
  return shared;
}

Result<pid_t> Spawn(Launch launch, const EmulatorOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (options.stdin_fd >= 0) posix_spawn_file_actions_adddup2(&actions, options.stdin_fd, 0);
  if (options.stdout_fd >= 0) posix_spawn_file_actions_adddup2(&actions, options.stdout_fd, 1);
  if (options.close_other_fds) posix_spawn_file_actions_addclosefrom_np(&actions, 3);

  // What we block for our own sake is not for the command to inherit.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, launch.path.c_str(), &actions, &attributes,
                  PointersTo(launch.arguments).data(), PointersTo(launch.environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return SystemFailure(error, "cannot run " + launch.path);
  return pid;
}

Result<pid_t> StartCommand(const std::vector<std::string>& command, const SharedMemory& shared,
                           const EmulatorOptions& options) {
  const auto path = FindProgram(command.front());
  if (!path) return Fail("cannot run {}: there is no such command on PATH", command.front());
  Launch program{*path, command};
  const std::string ours = fmt::format("{}=", kTruePathVariable);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(ours)) program.environment.emplace_back(*variable);
  }
  AUXREEL_ASSIGN(Launch qemu, UnderEmulator(std::move(program), shared));
  return Spawn(std::move(qemu), options);
}

std::shared_ptr<const Session> Describe(const CaptureSpec& spec, std::uint64_t config, pid_t pid) {
  auto session = std::make_shared<Session>();
  session->events.Add({EventAttr(config),
                       spec.events.empty() ? "intel_pt//u" : spec.events.front().text,
                       {{.id = kEventId, .buffer = 0, .tid = pid}}});
  session->pt = PtInfo{.pmu_type = kPmuType,
                       .time = kTimeConversion,
                       .tsc_ctc_numerator = kTicksPerCrystalTick,
                       .tsc_ctc_denominator = 1,
                       .max_non_turbo_ratio = kBusRatio};
  session->emulated = true;
  session->pmu_names[kPmuType] = "intel_pt";
  utsname host{};
  uname(&host);
  session->hostname = host.nodename;
  session->os_release = host.release;
  session->arch = "x86_64";
  session->cpu_id = "GenuineIntel,6,85,4";
  session->cpus_available = session->cpus_online = 1;
  return session;
}

// Sweeps on the thread that calls Next(), so that a slow reader makes the program wait.
class EmulatedSource final : public Source {
 public:
  EmulatedSource(const CaptureSpec& spec, Segment shared, pid_t pid, UniqueFd true_path)
      : shared_(std::move(shared)),
        pid_(pid),
        true_path_(std::move(true_path)),
        session_(Describe(spec, shared_->pt_config, pid)),
        drain_(*shared_),
        deadline_(spec.duration ? Clock::now() + *spec.duration : Clock::time_point::max()) {}

  ~EmulatedSource() override {
    // Without Stop(), we have failed, and the command runs on untraced.
    if (ended_ || !stop_requested_) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  Result<std::optional<Batch>> Next() override {
    if (ended_) return EndOfRecording();
    if (!session_) WaitForDoorbell();
    const std::optional<int> exit_status = CheckOnCommand();
    ended_ = exit_status.has_value();
    SlotDrain::Swept swept = drain_.Sweep();
    swept.batch.session = std::move(session_);
    traced_ |= !swept.batch.trace.empty();
    if (ended_) Finish(swept);
    Count(swept, exit_status);
    if (true_path_) AUXREEL_TRY(WriteAll(true_path_.get(), swept.true_path));
    return std::move(swept.batch);
  }

  void Stop() override {
    stop_requested_ = true;
    sem_post(&shared_->doorbell);
  }

  [[nodiscard]] SourceStatus Status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  std::vector<std::string> TakeNotices() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(notices_, {});
  }

 private:
  void WaitForDoorbell() {
    const std::chrono::nanoseconds until = (Clock::now() + kSweepInterval).time_since_epoch();
    const timespec when{until / 1s, (until % 1s).count()};
    sem_clockwait(&shared_->doorbell, CLOCK_MONOTONIC, &when);
    while (sem_trywait(&shared_->doorbell) == 0) {
    }
  }

  // Ends the command when its time is up. Gives its status once it has ended.
  std::optional<int> CheckOnCommand() {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
      return WTERMSIG(status) == signal_sent_ ? 0 : 128 + WTERMSIG(status);
    }
    if (Clock::now() >= deadline_ || (stop_requested_ && signal_sent_ == 0)) {
      signal_sent_ = signal_sent_ == 0 ? SIGTERM : SIGKILL;
      kill(pid_, signal_sent_);
      deadline_ = Clock::now() + kTimeToExit;
    }
    return std::nullopt;
  }

  void Finish(SlotDrain::Swept& swept) {
    shared_->detached = true;
    swept.batch.records_until = swept.batch.trace_until = kEndOfTime;
    if (drain_.live_threads() == 0) return;
    swept.notices.push_back(
        fmt::format("the command has ended; {} of its children's threads go on untraced",
                    drain_.live_threads()));
  }

  void Count(const SlotDrain::Swept& swept, std::optional<int> exit_status) {
    const std::lock_guard lock(mutex_);
    status_.bytes.in += swept.batch.records.size();
    for (const AuxChunk& chunk : swept.batch.trace) status_.bytes.in += chunk.bytes.size();
    status_.bytes.out = status_.bytes.in;
    status_.exit_status = exit_status;
    notices_.insert(notices_.end(), swept.notices.begin(), swept.notices.end());
  }

  [[nodiscard]] Result<std::optional<Batch>> EndOfRecording() const {
    if (traced_ || stop_requested_ || signal_sent_ != 0) return std::nullopt;
    return Fail(
        "{} ended before it ran the command.\nThe emulator needs a dynamically linked qemu 7.2 "
        "with "
        "plugins, as in Debian's qemu-user package, and a command whose loader exists.",
        shared_->qemu_path.data());
  }

  const Segment shared_;
  const pid_t pid_;
  const UniqueFd true_path_;
  std::shared_ptr<const Session> session_;  // Until the first batch has taken it.
  SlotDrain drain_;
  Clock::time_point deadline_;
  int signal_sent_ = 0;
  bool traced_ = false;
  bool ended_ = false;
  std::atomic<bool> stop_requested_ = false;

  mutable std::mutex mutex_;
  SourceStatus status_;
  std::vector<std::string> notices_;
};

}  // namespace
}  // namespace emulator

Result<std::unique_ptr<Source>> OpenEmulatedSource(const CaptureSpec& spec,
                                                   const EmulatorOptions& options) {
  AUXREEL_ASSIGN(auto shared, emulator::CreateSegment(spec));
  UniqueFd true_path;
  if (const char* path = std::getenv(kTruePathVariable)) {
    AUXREEL_ASSIGN(true_path, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
    shared->wants_truth = true;
  }
  AUXREEL_ASSIGN(const pid_t pid, emulator::StartCommand(spec.command, *shared, options));
  return std::make_unique<emulator::EmulatedSource>(spec, std::move(shared), pid,
                                                    std::move(true_path));
}

Result<std::string> ProbeEmulator() {
  AUXREEL_ASSIGN(const auto source, OpenEmulatedSource({.command = {"/bin/true"}}));
  for (;;) {
    AUXREEL_ASSIGN(const auto batch, source->Next());
    if (!batch) break;
  }
  AUXREEL_ASSIGN(std::string qemu, emulator::FindQemu());
  if (source->Status().exit_status == 0) return qemu;
  return Fail("{} fails with our plugin.\nUse qemu 7.2, as in Debian 12's qemu-user package.",
              qemu);
}

}  // namespace auxreel

#include "kernel-iface/emulator/emulated_source.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/file.h"
#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/pt_terms.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "kernel-iface/emulator/sweeper.h"
#include "kernel-iface/emulator/true_path.h"

namespace auxreel {
namespace emulator {
namespace {

constexpr auto kSweepInterval = std::chrono::milliseconds(10);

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
  EmulatedSource(std::shared_ptr<const Session> session, SharedMemory memory,
                 std::unique_ptr<EmulatorHost> host, UniqueFd true_path)
      : session_(std::move(session)),
        memory_(std::move(memory)),
        host_(std::move(host)),
        true_path_(std::move(true_path)),
        sweeper_(memory_, session_->events[0].attr.config, static_cast<bool>(true_path_)) {}

  ~EmulatedSource() override {
    if (stop_requested_) host_->Stop();
  }

  Result<> WaitForStart() {
    while (!sweeper_.started() && !ended()) {
      if (const Result<> swept = Sweep(); !swept) {
        Stop();
        return swept;
      }
    }
    return {};
  }

  Result<std::optional<Batch>> Next() override {
    if (finished_) return EndOfRecording();
    if (!session_) {  // The first batch has what the start brought.
      sweeper_.Resume();
      AUXREEL_TRY(Sweep());
    }
    finished_ = ended();
    if (finished_) sweeper_.Finish();
    Swept swept = sweeper_.Take();
    swept.batch.session = std::move(session_);
    if (finished_) swept.batch.records_until = swept.batch.trace_until = kEndOfTime;
    traced_ |= !swept.batch.trace.empty();
    Count(swept);
    if (true_path_) AUXREEL_TRY(WriteAll(true_path_.get(), swept.true_path));
    return std::move(swept.batch);
  }

  void Stop() override {
    stop_requested_ = true;
    memory_.RingDoorbell();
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
  [[nodiscard]] bool ended() const { return exit_status_ && caught_up_; }

  // Children can outlive the command, so only what came before its end is read.
  Result<> Sweep() {
    if (!exit_status_) {
      if (caught_up_) memory_.WaitForDoorbell(kSweepInterval);
      if (stop_requested_) host_->Stop();
      exit_status_ = host_->Check();
      read_until_ = MonotonicNow().ns;
    }
    AUXREEL_ASSIGN(caught_up_, sweeper_.Sweep(read_until_));
    return {};
  }

  void Count(const Swept& swept) {
    const std::lock_guard lock(mutex_);
    status_.bytes.in += swept.batch.records.size();
    for (const AuxChunk& chunk : swept.batch.trace) status_.bytes.in += chunk.bytes.size();
    status_.bytes.out = status_.bytes.in;
    if (finished_) status_.exit_status = exit_status_;
    notices_.insert(notices_.end(), swept.notices.begin(), swept.notices.end());
  }

  [[nodiscard]] Result<std::optional<Batch>> EndOfRecording() const {
    if (traced_ || exit_status_ == 0) return std::nullopt;
    return Fail(
        "the emulator ended with status {} before it ran the command.\nIt needs an undamaged "
        "program, /proc, and the right to map memory that is both writable and executable.",
        *exit_status_);
  }

  std::shared_ptr<const Session> session_;  // Until the first batch has taken it.
  const SharedMemory memory_;
  const std::unique_ptr<EmulatorHost> host_;
  const UniqueFd true_path_;
  Sweeper sweeper_;
  std::optional<int> exit_status_;
  std::uint64_t read_until_ = 0;
  bool caught_up_ = true;
  bool traced_ = false;
  bool finished_ = false;
  std::atomic<bool> stop_requested_ = false;

  mutable std::mutex mutex_;
  SourceStatus status_;
  std::vector<std::string> notices_;
};

}  // namespace
}  // namespace emulator

Result<std::unique_ptr<Source>> ReadEmulator(const CaptureSpec& spec, UniqueFd memory, pid_t pid,
                                             std::unique_ptr<EmulatorHost> host,
                                             UniqueFd true_path) {
  AUXREEL_ASSIGN(const std::uint64_t config, emulator::EmulatedPtConfig(spec));
  AUXREEL_ASSIGN(const std::size_t ring_size, emulator::RingSizeOf(spec));
  AUXREEL_ASSIGN(auto mapped, emulator::SharedMemory::Map(std::move(memory), ring_size));
  auto source = std::make_unique<emulator::EmulatedSource>(emulator::Describe(spec, config, pid),
                                                           std::move(mapped), std::move(host),
                                                           std::move(true_path));
  AUXREEL_TRY(source->WaitForStart());
  return source;
}

Result<std::unique_ptr<Source>> OpenEmulatedSource(const CaptureSpec& spec,
                                                   const EmulatorOptions& options) {
  AUXREEL_TRY(emulator::EmulatedPtConfig(spec));
  UniqueFd true_path;
  if (const char* path = std::getenv(kTruePathVariable)) {
    AUXREEL_ASSIGN(true_path, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
  }
  AUXREEL_ASSIGN(auto command, EmulatedCommand::Start(spec, options));
  UniqueFd memory(fcntl(command->memory(), F_DUPFD_CLOEXEC, 0));
  if (!memory) return FailErrno("cannot open the emulator's shared memory");
  const pid_t pid = command->pid();
  return ReadEmulator(spec, std::move(memory), pid, std::move(command), std::move(true_path));
}

Result<std::string> ProbeEmulator() {
  AUXREEL_ASSIGN(const auto source, OpenEmulatedSource({.command = {"/bin/true"}}));
  for (;;) {
    AUXREEL_ASSIGN(const auto batch, source->Next());
    if (!batch) break;
  }
  if (const int status = source->Status().exit_status.value_or(0); status != 0) {
    return Fail("/bin/true ends with status {} under the emulator", status);
  }
  return FindEmulator();
}

}  // namespace auxreel

#include "kernel-iface/capture/kernel_source.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "kernel-iface/capture/batch_queue.h"
#include "kernel-iface/capture/child_command.h"
#include "kernel-iface/capture/event_set.h"
#include "kernel-iface/capture/promises.h"
#include "kernel-iface/capture/record_sieve.h"
#include "kernel-iface/procfs/existing_state.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// The kernel wakes us only when a ring is half full: a wake-up for each sample would cost the
// traced program an interrupt each. So we look often while data comes, and once it stops, only
// glance at the rings' heads between sweeps that are seldom.
constexpr milliseconds kBusyInterval{8};
constexpr milliseconds kGlanceInterval{16};
constexpr milliseconds kIdleInterval{100};
constexpr milliseconds kIdleAfter{2000};

constexpr milliseconds kChangeCheckInterval{100};
constexpr milliseconds kMinRereadInterval{250};

class KernelSource final : public Source {
 public:
  KernelSource(CaptureSpec spec, KernelSourceOptions options, Host host, Plan plan, Poller poller)
      : spec_(std::move(spec)),
        options_(std::move(options)),
        host_(std::move(host)),
        plan_(std::move(plan)),
        poller_(std::move(poller)),
        queue_(options_.queue_bytes),
        notices_(plan_.notices) {}

  ~KernelSource() override {
    KernelSource::Stop();
    if (drain_.joinable()) drain_.join();
  }

  Result<> Start() {
    AUXREEL_TRY(OpenEvents());
    if (options_.before_enable) AUXREEL_TRY(options_.before_enable());
    if (command_ && options_.before_exec) AUXREEL_TRY(options_.before_exec(command_->pid()));

    // Side-band first: whatever changes after /proc has been read is then in a ring.
    events_->Start(EventSet::Kind::kSideband);
    Batch first{.session = DescribeSession()};
    ReadExistingState(target_->Processes(), PerfTime(), first.records);
    queue_.Offer(std::move(first));
    if (options_.before_trace) AUXREEL_TRY(options_.before_trace());
    events_->Start(EventSet::Kind::kData);
    if (command_) AUXREEL_TRY(command_->Release());

    last_data_ = Clock::now();
    if (spec_.duration) deadline_ = last_data_ + std::min(*spec_.duration, deadline_ - last_data_);
    StartDrainThread();
    return {};
  }

  Result<std::optional<Batch>> Next() override { return queue_.Take(); }

  void Stop() override {
    stop_ = true;
    poller_.Wake();
  }

  void Snapshot() override {
    if (!spec_.snapshot) return;
    const std::lock_guard lock(events_mutex_);
    events_->Freeze();
    poller_.Wake();
  }

  void SetPaused(bool paused) override {
    const std::lock_guard lock(events_mutex_);
    events_->SetPaused(paused);
  }

  [[nodiscard]] SourceStatus Status() const override {
    const StageCounts bytes = queue_.counts();
    const std::lock_guard lock(news_mutex_);
    return {.bytes = bytes,
            .queued_bytes = bytes.in - bytes.out - bytes.dropped,
            .sweeps = sweeps_,
            .exit_status = exit_status_};
  }

  std::vector<std::string> TakeNotices() override {
    const std::lock_guard lock(news_mutex_);
    return std::exchange(notices_, {});
  }

 private:
  Result<> OpenEvents() {
    // Before the events, so that the command holds none of them, and keeps our descriptor limit.
    if (!spec_.command.empty()) {
      AUXREEL_ASSIGN(command_, ChildCommand::Fork(spec_.command));
      AUXREEL_TRY(poller_.Watch(command_->exit_fd()));
    }
    const auto pid = command_ ? std::optional(command_->pid()) : std::nullopt;
    AUXREEL_ASSIGN(target_, Target::Resolve(spec_, plan_.scope, pid, host_.procfs));
    AUXREEL_ASSIGN(events_, EventSet::Open(spec_, host_, plan_, *target_, poller_));
    sieve_.emplace(plan_, events_->instances(),
                   RecordSieve::Rules{.duplicates = events_->has_late_threads(),
                                      .kernel_samples = options_.user_only,
                                      .recorder = plan_.scope == Scope::kCpus ? getpid() : 0});
    return {};
  }

  void StartDrainThread() {
    // Signals are for the program's own threads. A new thread starts with its creator's mask.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    drain_ = std::thread([this] { Run(); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(drain_.native_handle(), "auxreel-drain");
  }

  [[nodiscard]] std::shared_ptr<const Session> DescribeSession() const {
    auto session = std::make_shared<Session>(DescribeHost(host_));
    session->events = events_->instances();
    session->pt = plan_.pt;
    session->tracing_data = plan_.tracing_data;
    return session;
  }

  void ReadExistingState(const std::vector<std::int32_t>& pids, PerfTime time, Bytes& out) {
    ExistingState state(host_.procfs, plan_.events.front().attr, {time, plan_.wants_data_maps()},
                        out);
    const bool at_start = time == PerfTime();
    if (at_start && plan_.sees_kernel()) {
      if (const Result<> added = state.AddKernel(); !added) Notice(added.error().message);
      state.AddBpfPrograms();
    }
    bool complained = !at_start;
    for (const std::int32_t pid : pids) {
      const Result<> added = state.AddProcess(pid);
      if (!added && !std::exchange(complained, true)) Notice(added.error().message);
    }
  }

  void Run() {
    while (Wait()) {
      if (SweepIsDue()) Sweep();
    }

    Batch last{.records_until = kEndOfTime, .trace_until = kEndOfTime};
    {
      const std::lock_guard lock(events_mutex_);
      events_->Close(last);
    }
    TellOfAuxFlags();
    sieve_->Sift(last.records);
    if (command_) EndCommand();
    queue_.Close(std::move(last));
  }

  // False if the recording is over.
  bool Wait() {
    const Clock::duration interval =
        options_.busy_sweep_interval ? (IsIdle() ? kIdleInterval : *options_.busy_sweep_interval)
                                     : (IsIdle() ? kGlanceInterval : kBusyInterval);
    if (poller_.Wait(std::min(interval, deadline_ - Clock::now()))) {
      next_idle_sweep_ = {};
      const std::lock_guard lock(events_mutex_);
      // A command's events hang up a moment before it can be waited for.
      const bool own_tasks = command_ && spec_.pids.empty() && spec_.tids.empty();
      if (events_->TasksEnded() && !own_tasks) return false;
      if (command_ && command_->Wait()) return false;
    }
    return !stop_ && Clock::now() < deadline_;
  }

  [[nodiscard]] bool IsIdle() const { return Clock::now() - last_data_ >= kIdleAfter; }

  // Only this thread changes the buffers, so it needs no lock to look at them.
  [[nodiscard]] bool SweepIsDue() const {
    return !IsIdle() || Clock::now() >= next_idle_sweep_ || events_->HasRecords();
  }

  void Sweep() {
    next_idle_sweep_ = Clock::now() + kIdleInterval - kGlanceInterval;
    Batch batch;
    const PerfTime promised = promises_.records_until();
    const Findings findings = DrainEvents(batch);
    sieve_->Sift(batch.records);
    if (!batch.records.empty() || !batch.trace.empty()) last_data_ = Clock::now();

    if (findings.forked && plan_.scope == Scope::kThreads && !std::exchange(told_of_fork_, true)) {
      Notice("the target started a thread or a child, which --per-thread does not follow");
    }
    TellOfAuxFlags();
    if (findings.records_resumed) stale_since_ = findings.records_resumed;
    if (queue_.TakeSidebandLoss() || batch.session) stale_since_ = promised;
    if (stale_since_ && (batch.session || Clock::now() >= next_reread_)) {
      RereadState(std::max({*stale_since_, promised, PerfTime{1}}), batch.records);
    }
    promises_.Stamp(batch);
    queue_.Offer(std::move(batch));
    ++sweeps_;
  }

  Findings DrainEvents(Batch& batch) {
    const std::lock_guard lock(events_mutex_);
    if (const Clock::time_point now = Clock::now(); now >= next_change_check_) {
      next_change_check_ = now + kChangeCheckInterval;
      std::vector<std::string> notices;
      if (events_->FollowChanges(batch, notices)) batch.session = DescribeSession();
      for (std::string& notice : notices) Notice(std::move(notice));
    }
    const PerfTime horizon = Promises::Horizon(events_->Now().time);
    const Findings findings = events_->Drain(batch);
    if (!plan_.has_aux() || plan_.overwrite_aux) {
      // A later snapshot may reach back to this one.
      promises_.AfterSweep(horizon, spec_.snapshot && !batch.snapshot ? PerfTime() : horizon);
      return findings;
    }
    if (const auto interval = options_.trace_flush_interval; interval.count() > 0) {
      events_->FlushTraceOlderThan(Before(horizon, interval), horizon);
    }
    promises_.AfterSweep(horizon, events_->Now().time, events_->TraceUntil(horizon));
    return findings;
  }

  void TellOfAuxFlags() {
    const std::uint64_t flags = events_->aux_flags();
    const std::uint64_t fresh = flags & ~std::exchange(told_aux_flags_, flags);
    if ((fresh & PERF_AUX_FLAG_PARTIAL) != 0) {
      Notice("some AUX records are partial: the trace has holes, as when a virtual machine ran");
    }
    if ((fresh & PERF_AUX_FLAG_COLLISION) != 0) {
      Notice("some AUX records tell of collisions: the tracer dropped some of its samples");
    }
  }

  // Side-band records were lost. The rings fill while /proc is read, so that gets a twentieth of
  // the time at most.
  void RereadState(PerfTime time, Bytes& out) {
    const Clock::time_point start = Clock::now();
    ReadExistingState(target_->ProcessesNow(options_.user_only), time, out);
    stale_since_.reset();
    next_reread_ =
        start + std::max<Clock::duration>(kMinRereadInterval, 20 * (Clock::now() - start));
  }

  void EndCommand() {
    const std::optional<int> status = command_->Terminate();
    if (!status)
      Notice(fmt::format("process {} did not end on SIGTERM, and runs on", command_->pid()));
    const std::lock_guard lock(news_mutex_);
    exit_status_ = status;
  }

  void Notice(std::string text) {
    constexpr std::size_t kMaxUnread = 1024;
    const std::lock_guard lock(news_mutex_);
    if (notices_.size() < kMaxUnread) notices_.push_back(std::move(text));
  }

  const CaptureSpec spec_;
  const KernelSourceOptions options_;
  const Host host_;
  const Plan plan_;
  Poller poller_;
  BatchQueue queue_;
  std::atomic<bool> stop_ = false;
  std::atomic<std::uint64_t> sweeps_ = 0;

  // The drain thread's, once it runs.
  std::unique_ptr<ChildCommand> command_;
  std::optional<Target> target_;
  std::optional<RecordSieve> sieve_;
  Promises promises_;
  std::optional<PerfTime> stale_since_;  // What readers know of tasks and maps may be wrong.
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point last_data_;
  Clock::time_point next_change_check_;
  Clock::time_point next_reread_;
  Clock::time_point next_idle_sweep_;
  std::uint64_t told_aux_flags_ = 0;
  bool told_of_fork_ = false;

  // A lock rather than a message to the drain, because Snapshot() must act at once.
  std::mutex events_mutex_;
  std::unique_ptr<EventSet> events_;

  mutable std::mutex news_mutex_;
  std::vector<std::string> notices_;
  std::optional<int> exit_status_;

  std::thread drain_;
};

}  // namespace

Result<std::optional<PtUse>> PlannedPtUse(const CaptureSpec& spec,
                                          const KernelSourceOptions& options) {
  AUXREEL_ASSIGN(const Plan plan, MakePlan(spec, options, Host::Probe()));
  if (!plan.pt) return std::nullopt;
  const EventConfig& event = plan.events.front();
  return PtUse{.config = event.attr.config,
               .user = !event.attr.exclude_user,
               .kernel = !event.attr.exclude_kernel,
               .cpu_wide = plan.scope == Scope::kCpus,
               .per_thread = plan.scope == Scope::kThreads,
               .overwrite = plan.overwrite_aux,
               .filter = event.filter};
}

Result<std::unique_ptr<Source>> OpenKernelSource(const CaptureSpec& spec,
                                                 const KernelSourceOptions& options) {
  Host host = Host::Probe();
  AUXREEL_ASSIGN(Plan plan, MakePlan(spec, options, host));
  AUXREEL_ASSIGN(Poller poller, Poller::Make());
  auto source = std::make_unique<KernelSource>(spec, options, std::move(host), std::move(plan),
                                               std::move(poller));
  AUXREEL_TRY(source->Start());
  return source;
}

}  // namespace auxreel

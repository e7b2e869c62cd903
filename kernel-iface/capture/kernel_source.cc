#include "kernel-iface/capture/kernel_source.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <mutex>
#include <new>
#include <shared_mutex>
#include <thread>
#include <utility>

#include "kernel-iface/capture/batch_queue.h"
#include "kernel-iface/capture/child_command.h"
#include "kernel-iface/capture/event_set.h"
#include "kernel-iface/capture/own_trace.h"
#include "kernel-iface/capture/owner_guard.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/capture/record_filter.h"
#include "kernel-iface/capture/service_thread.h"
#include "kernel-iface/capture/state_reader.h"
#include "kernel-iface/capture/watermarks.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// The kernel wakes us only when a ring is half full: a wake-up for each sample would cost the
// traced program an interrupt each. So we look often while data comes, and once it stops, only
// glance at the rings' heads between sweeps that are seldom. In the daemon a sweep wakes four
// threads, which costs more than its samples do; much longer, and a sample would take 20 ms to
// come.
constexpr milliseconds kBusyInterval{12};
constexpr milliseconds kGlanceInterval{16};
constexpr milliseconds kIdleInterval{100};
constexpr milliseconds kIdleAfter{2000};

// How long the host has been suspended since it booted.
std::chrono::seconds TimeSuspended() {
  const std::chrono::nanoseconds boot = ReadClock(CLOCK_BOOTTIME);
  return std::chrono::floor<std::chrono::seconds>(boot - ReadClock(CLOCK_MONOTONIC));
}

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
    abandoned_ = true;
    poller_.Wake();
    if (drain_.joinable()) drain_.join();
  }

  Result<> Start() {
    AUXREEL_TRY(OpenEvents());
    if (options_.before_enable) AUXREEL_TRY(options_.before_enable());
    if (command_ && options_.before_exec) AUXREEL_TRY(options_.before_exec(command_->pid()));

    // Side-band first: whatever changes after /proc has been read is then in a ring.
    events_->Start(EventSet::Kind::kSideband);
    Batch first{.session = events_->TakeFirstSession()};
    instances_ = first.session->events;
    for (std::string& notice : state_->ReadAtStart(first.records)) Notice(std::move(notice));
    queue_.Offer(std::move(first));
    if (options_.before_trace) AUXREEL_TRY(options_.before_trace());
    events_->Start(EventSet::Kind::kData);
    if (command_) AUXREEL_TRY(command_->Release());

    last_data_ = Clock::now();
    if (spec_.duration) deadline_ = last_data_ + std::min(*spec_.duration, deadline_ - last_data_);
    drain_ = StartServiceThread("auxreel-drain", [this] { Run(); });
    return {};
  }

  Result<std::optional<Batch>> Next() override {
    std::optional<Batch> batch = queue_.Take();
    if (!batch && failure_) return Failure(*failure_);
    if (batch && own_trace_) own_trace_->Cut(*batch);
    return batch;
  }

  void Stop() override {
    stop_ = true;
    poller_.Wake();
  }

  void Snapshot() override {
    const std::shared_lock lock(open_mutex_);
    if (events_) events_->Snapshot();
  }

  void SetPaused(bool paused) override {
    const std::shared_lock lock(open_mutex_);
    if (events_) events_->SetPaused(paused);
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
    AUXREEL_ASSIGN(target_, Target::Resolve(spec_, options_, plan_.scope, pid, host_.procfs));
    AUXREEL_ASSIGN(events_, EventSet::Open(spec_, options_, host_, plan_, *target_, poller_));
    state_.emplace(host_, plan_, *target_);
    filter_.emplace(plan_, instances_,
                    RecordFilter::Rules{.duplicates = events_->has_late_threads(),
                                        .kernel_samples = options_.user_only,
                                        .recorder = plan_.scope == Scope::kCpus ? getpid() : 0});
    if (options_.owner) guard_.emplace(*options_.owner, host_.procfs, target_->NamedProcesses());
    if (plan_.scope == Scope::kCpus && plan_.pt && plan_.pt->time && !plan_.overwrite_aux &&
        options_.trace_flush_interval.count() > 0) {
      own_trace_.emplace(getpid(), plan_.events.front().attr, *plan_.pt->time);
      if (target_->cgroup().empty()) {
        Notice(
            fmt::format("the trace of the recorder itself, process {}, is left out but for "
                        "fragments; a raw capture keeps it",
                        getpid()));
      }
    }
    return {};
  }

  void Run() {
    Batch last{.records_until = kEndOfTime, .trace_until = kEndOfTime};
    try {
      SweepToTheEnd(last);
    } catch (const std::bad_alloc&) {
      failure_ = Error{"out of memory.\nRaise the limit (ulimit -v)."};
    }
    {
      const std::lock_guard lock(open_mutex_);
      events_.reset();
    }
    if (command_) EndCommand();
    queue_.Close(std::move(last));
  }

  void SweepToTheEnd(Batch& last) {
    while (!failure_ && Wait()) {
      if (SweepIsDue()) Sweep();
      while (!failure_ && events_->HasSnapshots() && !held_) Sweep();
    }
    events_->Finish();
    // The guard may hold a batch back for a few milliseconds.
    for (bool first = true; !failure_ && (first || held_ || events_->HasSnapshots());
         first = false) {
      if (held_) std::this_thread::sleep_for(kBusyInterval);
      Sweep(/*last=*/true);
    }
    if (!failure_) state_->Finish(last.records);
    if (target_->is_own_command() && command_->Wait()) TellOfSurvivors();
  }

  // False if the recording is over.
  bool Wait() {
    const Clock::duration interval =
        options_.busy_sweep_interval ? (IsIdle() ? kIdleInterval : *options_.busy_sweep_interval)
                                     : (IsIdle() ? kGlanceInterval : kBusyInterval);
    if (poller_.Wait(std::min(interval, deadline_ - Clock::now()))) {
      next_idle_sweep_ = {};
      // A command's events hang up a moment before it can be waited for.
      if (events_->TasksEnded() && !target_->is_own_command()) return false;
      if (command_ && command_->Wait()) return false;
    }
    // The TSC and the kernel's clock part ways, and trace could not be put in order any more.
    if (plan_.pt && plan_.pt->time &&
        TimeSuspended() > suspended_at_start_ + std::chrono::seconds(1)) {
      failure_ = Error{.message =
                           "the host was suspended, which resets the clock of the trace.\n"
                           "Start the recording again."};
    }
    return !stop_ && !abandoned_ && Clock::now() < deadline_;
  }

  [[nodiscard]] bool IsIdle() const { return Clock::now() - last_data_ >= kIdleAfter; }

  [[nodiscard]] bool SweepIsDue() const {
    return !IsIdle() || Clock::now() >= next_idle_sweep_ || events_->HasRecords();
  }

  void Sweep(bool last = false) {
    next_idle_sweep_ = Clock::now() + kIdleInterval - kGlanceInterval;
    EventSet::Sweep sweep = events_->Drain();
    Batch& batch = sweep.batch;
    if (batch.session) instances_ = batch.session->events;
    filter_->Apply(batch.records);
    if (!batch.records.empty() || !batch.trace.empty()) last_data_ = Clock::now();
    TellOf(sweep);

    const PerfTime watermark = watermarks_.records_until();
    if (sweep.report.records_resumed) state_->MarkStale(*sweep.report.records_resumed, false);
    if (queue_.TakeSidebandLoss() || batch.session) {
      state_->MarkStale(watermark, /*urgent=*/batch.session != nullptr);
    }
    state_->FindNewcomers(batch.records);
    const PerfTime horizon = std::min(sweep.horizon, state_->Poll(watermark, batch.records));
    if (!PassesGuard(batch)) return;

    if (plan_.has_aux() && !plan_.overwrite_aux) {
      watermarks_.AfterSweep(horizon, events_->Now().time, sweep.trace_until);
    } else {
      watermarks_.AfterSweep(horizon, sweep.trace_until);
    }
    watermarks_.Stamp(batch);
    queue_.Offer(std::move(batch), /*may_drop=*/!last);
    ++sweeps_;
  }

  bool PassesGuard(Batch& batch) {
    if (!guard_) return true;
    if (held_) Prepend(*std::exchange(held_, std::nullopt), batch);
    const auto verdict = guard_->Check(batch, instances_, Clock::now());
    if (verdict == OwnerGuard::Verdict::kDeliver) return true;
    if (verdict) {
      held_ = std::move(batch);
    } else {
      failure_ = verdict.error();
    }
    return false;
  }

  void TellOf(EventSet::Sweep& sweep) {
    for (std::string& notice : sweep.notices) Notice(std::move(notice));
    if (sweep.report.forked && plan_.scope == Scope::kThreads && !plan_.attaches_new_threads &&
        !std::exchange(told_of_fork_, true)) {
      Notice(
          "the target started a thread or a child, which is not recorded; "
          "leave out --per-thread to follow them");
    }
    TellOfAuxFlags(sweep.report.aux_flags);
  }

  void TellOfAuxFlags(std::uint64_t flags) {
    const std::uint64_t fresh = flags & ~std::exchange(told_aux_flags_, told_aux_flags_ | flags);
    if ((fresh & PERF_AUX_FLAG_PARTIAL) != 0) {
      Notice("some AUX records are partial: the trace has holes, as when a virtual machine ran");
    }
    if ((fresh & PERF_AUX_FLAG_COLLISION) != 0) {
      Notice("some AUX records tell of collisions: the tracer dropped some of its samples");
    }
  }

  // As when a server makes itself a daemon.
  void TellOfSurvivors() {
    if (events_->TasksEnded()) return;
    std::vector<std::int32_t> pids = events_->NewProcesses();
    std::erase_if(pids, [&](std::int32_t pid) {
      const auto task = host_.procfs.Find(pid);
      return !task || !task->has_memory;
    });
    // One that was forked after the last sweep is not among them.
    Notice(
        fmt::format("the command has ended, and left {} running unrecorded; record what a "
                    "command leaves with -p, or keep it in the foreground",
                    pids.empty() ? "a process" : ListProcesses(pids)));
  }

  // A failure of ours is no reason for the command to end.
  void EndCommand() {
    const bool asked = stop_ || Clock::now() >= deadline_ || (!abandoned_ && !failure_);
    const std::optional<int> status = asked ? command_->Terminate() : command_->Wait();
    if (asked && !status) {
      Notice(fmt::format("process {} did not end on SIGTERM, and runs on", command_->pid()));
    }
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
  const std::chrono::seconds suspended_at_start_ = TimeSuspended();
  Poller poller_;
  BatchQueue queue_;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> abandoned_ = false;
  std::atomic<std::uint64_t> sweeps_ = 0;
  std::optional<OwnTraceCutter> own_trace_;  // The reader's.

  // The drain thread's, once it runs.
  std::unique_ptr<ChildCommand> command_;
  std::optional<Target> target_;
  EventTable instances_;
  std::optional<StateReader> state_;
  std::optional<RecordFilter> filter_;
  std::optional<OwnerGuard> guard_;
  std::optional<Batch> held_;
  std::optional<Error> failure_;  // The reader's, once the queue is closed.
  Watermarks watermarks_;
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point last_data_;
  Clock::time_point next_idle_sweep_;
  std::uint64_t told_aux_flags_ = 0;
  bool told_of_fork_ = false;

  // The drain thread closes the events as soon as the recording ends, since PT stays busy until
  // then.
  std::shared_mutex open_mutex_;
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
  AUXREEL_ASSIGN(Plan plan, MakePlanThatFits(spec, options, host));
  AUXREEL_ASSIGN(Poller poller, Poller::Make());
  auto source = std::make_unique<KernelSource>(spec, options, std::move(host), std::move(plan),
                                               std::move(poller));
  AUXREEL_TRY(source->Start());
  return source;
}

}  // namespace auxreel

#include "kernel-iface/capture/event_set.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <utility>

#include "kernel-iface/capture/service_thread.h"
#include "kernel-iface/capture/watermarks.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kChangeCheckInterval{100};

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Closing an event that has AUX samples waits for an RCU grace period, which threads can share.
void CloseTogether(std::vector<std::unique_ptr<EventBuffer>>& buffers) {
  constexpr std::size_t kMaxThreads = 32;
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> closers;
  try {
    while (closers.size() < std::min(buffers.size(), kMaxThreads)) {
      closers.emplace_back([&] {
        for (std::size_t index = 0; (index = next++) < buffers.size();) buffers[index].reset();
      });
    }
  } catch (const std::system_error&) {
    return;  // With fewer threads, or none, it only takes longer.
  }
}

}  // namespace

EventSet::EventSet(BufferContext context, const KernelSourceOptions& options, Target& target)
    : options_(options), plan_(context.plan), set_(std::move(context)), attacher_(set_, target) {
  for (const EventConfig& event : plan_.events) {
    set_.context.instances.Add({event.attr, event.name});
  }
  set_.host_session = DescribeHost(set_.context.host);
  set_.host_session.pt = plan_.pt;
  set_.host_session.tracing_data = plan_.tracing_data;
}

EventSet::~EventSet() {
  EndControl();
  const auto samples_aux = [](const EventConfig& event) { return event.attr.Has(PERF_SAMPLE_AUX); };
  if (std::ranges::any_of(plan_.events, samples_aux)) CloseTogether(set_.buffers);
}

Result<std::unique_ptr<EventSet>> EventSet::Open(const CaptureSpec& spec,
                                                 const KernelSourceOptions& options,
                                                 const Host& host, const Plan& plan, Target& target,
                                                 Poller& poller) {
  RaiseDescriptorLimit();
  const std::size_t count = plan.scope == Scope::kThreads ? target.Threads().size()
                            : plan.scope == Scope::kTasks ? host.present_cpus.size()
                                                          : host.online_cpus.size();
  // Half of a quota stays for that user's next recording.
  const std::uint64_t lockable = std::min(
      host.rights.lockable(), options.ring_bytes ? options.ring_bytes->left() / 2 : kUnlimited);
  AUXREEL_ASSIGN(BufferSizes sizes, ChooseBufferSizes(spec, plan, count, lockable));
  for (;;) {
    std::unique_ptr<EventSet> set(
        new EventSet({host, plan, poller, sizes, count, options}, options, target));
    const Result<> attached = set->attacher_.AttachAll();
    if (attached) {
      if (plan.has_aux()) set->trace_.emplace(set->set_);
      return set;
    }
    // Other recordings may hold a part of the lock limit, and only trying tells.
    AUXREEL_ASSIGN(const BufferSizes smaller,
                   ChooseBufferSizes(spec, plan, count, sizes.Total(count) - 1));
    if (attached.error().errnum != ENOBUFS || smaller.Total(count) == sizes.Total(count)) {
      return Failure(attached.error());
    }
    sizes = smaller;
  }
}

void EventSet::Start(Kind kind) {
  for (const auto& buffer : set_.buffers) buffer->Start(kind);
  if (kind == Kind::kData && (trace_ || attacher_.follows_changes())) {
    control_ = StartServiceThread("auxreel-control", [this] { RunControl(); });
  }
}

std::shared_ptr<const Session> EventSet::TakeFirstSession() {
  set_.PublishSessionLocked();
  return std::move(set_.drained.session);
}

bool EventSet::flushes() const {
  return trace_ && !plan_.overwrite_aux && options_.trace_flush_interval.count() > 0;
}

void EventSet::RunControl() {
  Clock::time_point next_check =
      attacher_.follows_changes() ? Clock::now() + kChangeCheckInterval : Clock::time_point::max();
  Clock::time_point next_enabling = Clock::time_point::max();
  while (true) {
    std::unique_lock lock(set_.mutex);
    control_wanted_.wait_until(lock, std::min(next_check, next_enabling),
                               [&] { return has_work_ || control_ending_; });
    if (control_ending_) return;
    const bool has_work = std::exchange(has_work_, false);
    lock.unlock();

    const std::lock_guard control(control_mutex_);
    const bool tracing = trace_ && !paused_;
    if (tracing && has_work) trace_->Restart();
    if (tracing && has_work && flushes()) trace_->Flush(options_.trace_flush_interval);
    next_enabling = tracing ? trace_->EnableAtRisk() : Clock::time_point::max();
    if (Clock::now() < next_check) continue;
    attacher_.FollowChanges(paused_);
    next_check = Clock::now() + kChangeCheckInterval;
  }
}

void EventSet::EndControl() {
  {
    const std::lock_guard lock(set_.mutex);
    control_ending_ = true;
  }
  control_wanted_.notify_one();
  if (control_.joinable()) control_.join();
}

void EventSet::SetPaused(bool paused) {
  const std::lock_guard control(control_mutex_);
  if (finished_ || paused == paused_) return;
  if (paused) {
    for (const auto& buffer : set_.buffers) buffer->Disable(Kind::kData);
  }
  {
    // Nothing waits to be published, so the pause makes no buffer look due for a flush.
    const std::lock_guard lock(set_.mutex);
    paused_ = paused;
    const PerfTime now = Now().time;
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain == nullptr) continue;
      drain->progress().Published(now);
      if (plan_.scope == Scope::kTasks) drain->NoteMayBeDisabled();  // See TraceControl::Stop().
    }
  }
  if (!paused) {
    for (const auto& buffer : set_.buffers) buffer->Enable(Kind::kData);
  }
}

void EventSet::Snapshot() {
  const std::lock_guard control(control_mutex_);
  if (!finished_) TakeSnapshot();
}

void EventSet::TakeSnapshot() {
  if (!plan_.pt || !plan_.pt->snapshot) return;
  const PerfTime now = Now().time;
  const PerfTime since =
      options_.snapshot_reach ? Before(now, *options_.snapshot_reach) : PerfTime();
  Batch batch = trace_->Snapshot(since, paused_);
  // Snapshots that are asked for one by one have nothing between them anyway. A flight recorder's
  // next window may span this moment.
  if (!options_.snapshot_reach) batch.gaps.clear();
  const std::lock_guard lock(set_.mutex);
  snapshots_.push_back({now, std::move(batch)});
  set_.context.poller.Wake();
}

EventSet::Sweep EventSet::Drain() {
  std::unique_lock lock(set_.mutex);
  const PerfTime horizon = Watermarks::Horizon(Now().time);
  set_.DrainLocked();
  Sweep sweep{.batch = std::exchange(set_.drained, {}),
              .report = std::exchange(set_.report, {}),
              .notices = std::exchange(set_.notices, {}),
              .horizon = horizon,
              .trace_until = horizon};
  if (plan_.pt && plan_.pt->snapshot) {
    // A later snapshot may reach back to the last one.
    sweep.trace_until = {};
    if (!snapshots_.empty()) {
      Batch& taken = snapshots_.front().batch;
      sweep.batch.snapshot = true;
      sweep.batch.trace = std::move(taken.trace);
      std::ranges::copy(taken.gaps, std::back_inserter(sweep.batch.gaps));
      sweep.trace_until = std::min(horizon, snapshots_.front().time);
      snapshots_.pop_front();
    }
  } else if (!plan_.overwrite_aux && !paused_) {
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain == nullptr) continue;
      sweep.trace_until = std::min(sweep.trace_until, drain->progress().Until(horizon));
    }
  }
  const bool stale =
      flushes() && sweep.trace_until < Before(horizon, options_.trace_flush_interval);
  if (paused_ || (!stale && !sweep.report.needs_restart)) return sweep;
  has_work_ = true;
  lock.unlock();
  control_wanted_.notify_one();
  return sweep;
}

bool EventSet::HasSnapshots() {
  const std::lock_guard lock(set_.mutex);
  return !snapshots_.empty();
}

bool EventSet::HasRecords() {
  const std::lock_guard lock(set_.mutex);
  return std::ranges::any_of(set_.buffers, [](const auto& buffer) {
    return buffer->drain() != nullptr && buffer->drain()->rings().HasRecords();
  });
}

bool EventSet::TasksEnded() {
  if (plan_.scope == Scope::kCpus) return false;
  const std::lock_guard lock(set_.mutex);
  bool ended = true;
  for (const auto& buffer : set_.buffers) ended &= buffer->Ended();
  return ended;
}

void EventSet::Finish() {
  EndControl();
  if (const std::lock_guard control(control_mutex_); trace_ && !paused_) {
    // For its gaps: threads may have run untraced since the last sweep.
    {
      const std::lock_guard lock(set_.mutex);
      set_.DrainLocked();
    }
    trace_->Restart(/*ending=*/true);
  }
  SetPaused(true);
  const std::lock_guard control(control_mutex_);
  finished_ = true;
  {
    const std::lock_guard lock(set_.mutex);
    for (const auto& buffer : set_.buffers) set_.RetireLocked(*buffer);
  }
  TakeSnapshot();
}

std::vector<std::int32_t> EventSet::NewProcesses() {
  const std::lock_guard lock(set_.mutex);
  std::vector<std::int32_t> pids;
  for (const auto& [pid, threads] : set_.context.task_counts.by_process) {
    if (threads > 0) pids.push_back(pid);
  }
  return pids;
}

}  // namespace auxreel

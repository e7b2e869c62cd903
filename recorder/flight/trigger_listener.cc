#include "recorder/flight/trigger_listener.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace auxreel {
namespace {

constexpr std::size_t kMaxNewCallers = 1024;

}  // namespace

TriggerListener::TriggerListener(const FlightOptions& options, std::vector<std::int32_t> tids,
                                 TriggerProbes* probes, std::size_t max_waiting,
                                 std::function<void()> freeze)
    : options_(options),
      tids_(std::move(tids)),
      probes_(probes),
      max_waiting_(max_waiting),
      freeze_(std::move(freeze)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  if (probes_ == nullptr) return;
  thread_ = std::thread([this] { Listen(); });
  pthread_setname_np(thread_.native_handle(), "auxreel-freeze");
  const sched_param lowest{.sched_priority = 1};
  pthread_setschedparam(thread_.native_handle(), SCHED_FIFO, &lowest);  // Where we may.
}

TriggerListener::~TriggerListener() {
  Stop();
  for (const Fired& fired : fired_) fired.Abandon();
}

void TriggerListener::Stop() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  if (std::exchange(stopped_, true) || probes_ == nullptr) return;
  probes_->StopTiming();
  counts_.untimed = probes_->CountOpenCalls();
}

void TriggerListener::Listen() {
  std::array<pollfd, 2> sources{{{stop_.get(), POLLIN}, {probes_->hit_fd(), POLLIN}}};
  // After the stop, a storm is followed only until it has been caught up with.
  for (PerfTime stopped_at = kEndOfTime;;) {
    poll(sources.data(), sources.size(), -1);
    if (sources[0].revents != 0) stopped_at = std::min(stopped_at, MonotonicNow());
    const std::vector<TriggerHit> hits = probes_->TakeHits();
    OnHits(hits);
    if (stopped_at != kEndOfTime && (hits.empty() || hits.back().time > stopped_at.ns)) return;
  }
}

// One freeze serves them all: another would only have less of their past.
void TriggerListener::OnHits(const std::vector<TriggerHit>& hits) {
  const std::lock_guard lock(mutex_);
  const std::size_t earlier = fired_.size();
  for (const TriggerHit& hit : hits) OnHit(hit);
  if (fired_.size() > earlier) FreezeFor(std::span(fired_).subspan(earlier));
}

void TriggerListener::OnHit(const TriggerHit& hit) {
  if (hit.kind == kHitNewCaller) {
    if (new_callers_.size() < kMaxNewCallers) new_callers_.push_back(hit);
    return;
  }
  const bool of_process = hit.kind == kHitExit || hit.kind == kHitSignal;
  if (!of_process && !tids_.empty() && std::ranges::count(tids_, hit.tid) == 0) return;
  if (waiting_ >= max_waiting_ || hit.time < quiet_until_.ns) {
    ++counts_.suppressed;
    return;
  }
  quiet_until_.ns = hit.time + static_cast<std::uint64_t>(
                                   options_.cooldown.value_or(std::chrono::seconds(0)).count());
  const Condition& condition = ConditionOf(hit);
  Admit({.when = condition.text,
         .function = condition.function,
         .pid = hit.pid,
         .tid = hit.tid,
         .start = {hit.start},
         .time = {hit.time},
         .signal = hit.signal,
         .goroutine = hit.goroutine},
        nullptr);
}

void TriggerListener::FireByHand(SnapshotTaker taker) {
  std::unique_lock lock(mutex_);
  // These have room of their own, so that a storm of triggers does not keep a person out.
  if (!stopped_ && waiting_ < 2 * max_waiting_) {
    Admit({.when = "manual", .time = MonotonicNow()}, std::move(taker));
    return FreezeFor(std::span(fired_).last(1));
  }
  ++counts_.suppressed;
  const char* reason = stopped_ ? "the recording has ended" : "too many are waiting. Try again.";
  lock.unlock();
  if (taker) taker(Fail("there is no snapshot: {}", reason));
}

// Under the lock, so that the frozen trace cannot reach the recorder before its triggers do.
void TriggerListener::FreezeFor(std::span<Fired> triggers) {
  const Tsc began{__builtin_ia32_rdtsc()};
  freeze_();
  const PerfTime frozen = MonotonicNow();
  for (Fired& fired : triggers) {
    fired.freeze_began = began;
    fired.trigger.freeze_ns = frozen.ns - fired.trigger.time.ns;
  }
}

void TriggerListener::Admit(Trigger trigger, SnapshotTaker taker) {
  trigger.suppressed = Suppressed() - suppressed_told_;
  suppressed_told_ += trigger.suppressed;
  ++waiting_;
  fired_.push_back({std::move(trigger), std::move(taker)});
}

const Condition& TriggerListener::ConditionOf(const TriggerHit& hit) const {
  const auto explains = [&](const Condition& condition) {
    switch (hit.kind) {
      case kHitSignal:
        return condition.HasSignal(hit.signal);
      case kHitExit:
        return condition.kind == Condition::Kind::kExit;
      case kHitOffCpu:
        return condition.kind == Condition::Kind::kOffCpu &&
               std::cmp_greater(hit.time - hit.start, condition.threshold.count());
      default:
        return &condition == &options_.when[hit.trigger];
    }
  };
  return *std::ranges::find_if(options_.when, explains);
}

std::vector<TriggerListener::Fired> TriggerListener::TakeFired() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fired_, {});
}

void TriggerListener::Done(Outcome outcome) {
  const std::lock_guard lock(mutex_);
  --waiting_;
  ++(outcome == Outcome::kFailed ? counts_.failed : counts_.snapshots);
  if (outcome == Outcome::kIncomplete) ++counts_.incomplete;
}

std::vector<TriggerHit> TriggerListener::TakeNewCallers() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_callers_, {});
}

std::uint64_t TriggerListener::Suppressed() const {
  return counts_.suppressed + (probes_ != nullptr ? probes_->lost_hits() : 0);
}

TriggerStatus TriggerListener::Counts() const {
  const std::lock_guard lock(mutex_);
  TriggerStatus counts = counts_;
  counts.suppressed = Suppressed();
  if (probes_ != nullptr) counts.untimed += probes_->untimed_calls();
  counts.fired = counts.snapshots + counts.failed + counts.suppressed + waiting_;
  return counts;
}

}  // namespace auxreel

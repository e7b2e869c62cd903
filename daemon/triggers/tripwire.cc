#include "daemon/triggers/tripwire.h"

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

Tripwire::Tripwire(const FlightOptions& options, std::vector<std::int32_t> tids,
                   TriggerProbes* probes, std::function<void()> freeze)
    : options_(options),
      tids_(std::move(tids)),
      probes_(probes),
      freeze_(std::move(freeze)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  if (probes_ == nullptr) return;
  thread_ = std::thread([this] { Listen(); });
  pthread_setname_np(thread_.native_handle(), "auxreel-freeze");
  const sched_param lowest{.sched_priority = 1};
  pthread_setschedparam(thread_.native_handle(), SCHED_FIFO, &lowest);  // Where we may.
}

Tripwire::~Tripwire() {
  Stop();
  for (const Fired& fired : fired_) {
    if (fired.taker) fired.taker(Fail("the recording ended before the snapshot was written"));
  }
}

void Tripwire::Stop() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  stopped_ = true;
}

void Tripwire::Listen() {
  std::array<pollfd, 2> sources{{{stop_.get(), POLLIN}, {probes_->hit_fd(), POLLIN}}};
  const std::function take = [this](const TriggerHit& hit) { OnHit(hit); };
  while (sources[0].revents == 0) {
    poll(sources.data(), sources.size(), -1);
    probes_->TakeHits(take);
  }
}

void Tripwire::OnHit(const TriggerHit& hit) {
  const std::lock_guard lock(mutex_);
  if (hit.kind == kHitNewCaller) {
    if (new_callers_.size() < kMaxNewCallers) new_callers_.push_back(hit);
    return;
  }
  const bool of_process = hit.kind == kHitExit || hit.kind == kHitSignal;
  if (!of_process && !tids_.empty() && std::ranges::count(tids_, hit.tid) == 0) return;
  if (waiting_ >= kMaxWaiting || hit.time < quiet_until_.ns) {
    ++counts_.suppressed;
    return;
  }
  quiet_until_.ns = hit.time + static_cast<std::uint64_t>(
                                   options_.cooldown.value_or(std::chrono::seconds(0)).count());
  const Condition& condition = ConditionOf(hit);
  Fire({.when = condition.text,
        .function = condition.function,
        .pid = hit.pid,
        .tid = hit.tid,
        .start = {hit.start},
        .time = {hit.time},
        .signal = hit.signal},
       nullptr);
}

void Tripwire::FireByHand(SnapshotTaker taker) {
  std::unique_lock lock(mutex_);
  // These have room of their own, so that a storm of triggers does not keep a person out.
  if (!stopped_ && waiting_ < 2 * kMaxWaiting) {
    return Fire({.when = "manual", .time = MonotonicNow()}, std::move(taker));
  }
  ++counts_.suppressed;
  const char* reason = stopped_ ? "the recording has ended" : "too many are waiting. Try again.";
  lock.unlock();
  if (taker) taker(Fail("there is no snapshot: {}", reason));
}

// Under the lock, so that the frozen trace cannot reach the recorder before its trigger does.
void Tripwire::Fire(Trigger trigger, SnapshotTaker taker) {
  freeze_();
  trigger.freeze_ns = MonotonicNow().ns - trigger.time.ns;
  trigger.suppressed = Suppressed() - suppressed_told_;
  suppressed_told_ += trigger.suppressed;
  ++waiting_;
  fired_.push_back({std::move(trigger), std::move(taker)});
}

const Condition& Tripwire::ConditionOf(const TriggerHit& hit) const {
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

std::vector<Tripwire::Fired> Tripwire::TakeFired() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fired_, {});
}

void Tripwire::Done(bool written) {
  const std::lock_guard lock(mutex_);
  --waiting_;
  ++(written ? counts_.snapshots : counts_.failed);
}

std::vector<TriggerHit> Tripwire::TakeNewCallers() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_callers_, {});
}

std::uint64_t Tripwire::Suppressed() const {
  return counts_.suppressed + (probes_ != nullptr ? probes_->lost_hits() : 0);
}

TriggerStatus Tripwire::Counts() const {
  const std::lock_guard lock(mutex_);
  TriggerStatus counts = counts_;
  counts.suppressed = Suppressed();
  counts.fired = counts.snapshots + counts.failed + counts.suppressed + waiting_;
  return counts;
}

}  // namespace auxreel

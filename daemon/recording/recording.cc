#include "daemon/recording/recording.h"

#include <ctime>
#include <thread>

#include "daemon/log.h"
#include "recorder/flight/trigger_listener.h"
#include "recorder/options/idle_options.h"

namespace auxreel {
namespace {

// Trace is shed when what is queued would take longer than this to decode.
constexpr double kMaxLagSeconds = 0.5;

// Less than this says more of a batch's fixed cost than of the decoder's speed.
constexpr std::uint64_t kMeasurableBytes = 16 << 10;

constexpr std::chrono::milliseconds kRestStep{100};

// Workers have no clock that we can read, so with several the whole process's stands in.
std::chrono::nanoseconds CpuTime(bool with_workers) {
  timespec time{};
  clock_gettime(with_workers ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

SourceKind KindOf(const RecordingConfig& config) {
  if (!config.replay.empty()) return SourceKind::kReplay;
  return config.spec.emulate ? SourceKind::kEmulator : SourceKind::kKernel;
}

Recording::Recording(RecordingConfig config, Budget& budget)
    : config_(std::move(config)),
      kind_(KindOf(config_)),
      budget_(budget),
      audience_(config_.name, budget) {}

RecordingStatus Recording::Status() const {
  const std::lock_guard lock(mutex_);
  RecordingStatus status = status_;
  status.stopping = stop_asked_at_.has_value();
  status.deliver = audience_.counts();
  return status;
}

void Recording::AskToStop(Ending ending) {
  audience_.Hurry();
  const std::lock_guard lock(mutex_);
  if (stop_asked_at_) return;
  stop_asked_at_ = Clock::now();
  asked_ending_ = std::move(ending);
}

std::optional<Recording::Clock::time_point> Recording::stop_asked_at() const {
  const std::lock_guard lock(mutex_);
  return stop_asked_at_;
}

Result<> Recording::Begin(std::shared_ptr<FileOpener> files,
                          const std::vector<std::string>& notices,
                          std::function<SourceStatus()> source) {
  const std::optional<TriggerStatus> triggers = source().triggers;
  AUXREEL_ASSIGN(DecodeOptions decode, config_.spec.ToDecodeOptions());
  decode.jobs = config_.spec.decode.jobs.value_or(1);
  decode.cache_bytes = budget_.RecordingShare();
  programs_ = std::make_unique<Programs>(std::move(files),
                                         ImageLimits{.page_bytes = budget_.RecordingShare() / 2});
  if (config_.rotation) {
    AUXREEL_ASSIGN(files_, RotatingFiles::Open(*config_.rotation, *programs_));
  }
  pipeline_ = std::make_unique<Pipeline>(decode, programs_->images, programs_->tasks, audience_);
  audience_.Begin({.programs = programs_.get(),
                   .leeway = [this, source = std::move(source)] { return LeewayOf(source()); },
                   .also = files_ ? &files_->sink() : nullptr,
                   .totals = [this]() -> const LossLedger& { return pipeline_->summary(); },
                   .pulse = [this] { return Pulse(); }});
  if (const auto duration = config_.spec.capture.duration) deadline_ = Clock::now() + *duration;
  last_pulse_ = Clock::now();
  Log(LogLevel::kInfo, "{}: started", config_.name);
  for (const std::string& notice : notices) Announce(notice);
  const std::lock_guard lock(mutex_);
  status_.notices = notices;
  status_.triggers = triggers;
  status_.begun = true;
  return {};
}

void Recording::Announce(const std::string& notice) {
  Log(LogLevel::kInfo, "{}: {}", config_.name, notice);
  audience_.Announce(notice);
}

TracePolicy Recording::ChoosePolicy(const SourceStatus& source) {
  if (!files_ && audience_.Subscribers().empty()) return TracePolicy::kIgnore;
  if (kind_ == SourceKind::kReplay) return TracePolicy::kDecode;
  const bool behind = kind_ == SourceKind::kKernel &&
                      (source.queued_bytes > budget_.RecordingShare() / 2 ||
                       static_cast<double>(source.queued_bytes) * seconds_a_byte_ > kMaxLagSeconds);
  const bool over_budget = budget_.CpuDebt().count() > 0 || budget_.MemoryIsShort();
  return behind || over_budget ? TracePolicy::kShed : TracePolicy::kDecode;
}

SubscriberSet::Backpressure Recording::LeewayOf(const SourceStatus& source) const {
  using Backpressure = SubscriberSet::Backpressure;
  if (kind_ != SourceKind::kKernel) return Backpressure::kAny;
  if (config_.spec.flight.when.empty()) return Backpressure::kNone;
  // A flight recorder's window comes all at once, and then little for a long time. It can wait
  // for subscribers, but not at the cost of the next snapshot.
  const TriggerStatus triggers = source.triggers.value_or(TriggerStatus());
  const std::uint64_t unwritten =
      triggers.fired - triggers.snapshots - triggers.suppressed - triggers.failed;
  const std::uint64_t queued = source.bytes.in - source.bytes.out - source.bytes.dropped;
  if (unwritten >= TriggerListener::kMaxWaiting / 2 || queued > budget_.RecordingShare() / 2) {
    return Backpressure::kNone;
  }
  return unwritten > 0 ? Backpressure::kLittle : Backpressure::kAny;
}

std::chrono::nanoseconds Recording::ChargeCpu() {
  const auto now = CpuTime(config_.spec.decode.jobs.value_or(1) > 1);
  return now - std::exchange(cpu_charged_until_, now);
}

Result<> Recording::Pulse() {
  last_pulse_ = Clock::now();
  {
    const LossLedger& totals = pipeline_->summary();
    const std::uint64_t dropped = std::min(totals.dropped_trace_bytes, totals.trace_bytes);
    const std::lock_guard lock(mutex_);
    status_.totals = totals;
    status_.decode = {totals.trace_bytes, totals.trace_bytes - dropped, dropped};
    if (files_) status_.files = files_->counts();
    if (files_) status_.problem = files_->problem();
  }
  if (kind_ != SourceKind::kReplay) return {};

  // All of a file's trace comes in one batch, so it is paced and ended from inside the pipeline.
  budget_.ChargeCpu(ChargeCpu());
  while (budget_.CpuDebt().count() > 0 && !stop_asked_at()) {
    std::this_thread::sleep_for(std::min<Clock::duration>(budget_.CpuDebt(), kRestStep));
    last_pulse_ = Clock::now();
  }
  if (stop_asked_at()) return Fail(ErrorKind::kClosedPipe, "stopped");
  return {};
}

Result<> Recording::Feed(Batch batch, const SourceStatus& source) {
  const Clock::time_point start = Clock::now();
  if (start >= deadline_) AskToStop({});
  {
    const std::lock_guard lock(mutex_);
    status_.drain = source.bytes;
    status_.triggers = source.triggers;
    if (batch.session) status_.emulated = batch.session->emulated;
  }
  if (batch.session && !std::exchange(letters_checked_, true)) {
    for (const std::string& notice : DescribeIdleLetters(config_.spec, *batch.session)) {
      Announce(notice);
    }
  }
  std::uint64_t trace_bytes = 0;
  for (const AuxChunk& chunk : batch.trace) trace_bytes += chunk.bytes.size();

  // Whoever makes us decode this batch must be there to get it.
  const TracePolicy policy = ChoosePolicy(source);
  audience_.Review();
  ChargeCpu();
  const Result<> fed = pipeline_->Feed(std::move(batch), policy);
  if (files_) files_->Tick();
  if (policy == TracePolicy::kDecode) {
    budget_.ChargeCpu(ChargeCpu());
    if (trace_bytes >= kMeasurableBytes) {
      const std::chrono::duration<double> taken = Clock::now() - start;
      seconds_a_byte_ =
          (3 * seconds_a_byte_ + taken.count() / static_cast<double>(trace_bytes)) / 4;
    }
  }
  for (const std::string& notice : programs_->images.TakeNotices()) Announce(notice);
  last_pulse_ = Clock::now();
  return fed;
}

void Recording::End(const Result<>& result) {
  if (pipeline_) {
    std::ignore = pipeline_->Finish();
    for (const std::string& notice : programs_->images.TakeNotices()) Announce(notice);
  }
  std::unique_lock lock(mutex_);
  const bool failed = !result && result.error().kind != ErrorKind::kClosedPipe;
  const Ending ending = failed ? Ending::Of(result.error()) : asked_ending_.value_or(Ending{});
  lock.unlock();

  audience_.End(ending);
  if (files_) files_->Close();
  if (pipeline_) std::ignore = Pulse();
  pipeline_.reset();
  files_.reset();
  programs_.reset();
  Log(failed ? LogLevel::kWarning : LogLevel::kInfo, "{}: {}{}{}", config_.name,
      failed ? "failed" : "ended", ending.reason.empty() ? "" : ": ", ending.reason);
  lock.lock();
  status_.ending = ending;
}

}  // namespace auxreel

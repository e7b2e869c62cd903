#include "daemon/recording/recording.h"

#include <ctime>
#include <thread>

#include "recorder/flight/trigger_listener.h"
#include "recorder/options/ineffective_options.h"

namespace auxreel {
namespace {

// Trace is shed when what is queued would take longer than this to decode.
constexpr double kMaxLagSeconds = 0.5;

// Less than this says more of a batch's fixed cost than of the decoder's speed.
constexpr std::uint64_t kMeasurableBytes = 16 << 10;

constexpr std::chrono::milliseconds kRestStep{100};

// Workers have no clock that we can read, so with several the whole process's stands in.
std::chrono::nanoseconds CpuTime(bool with_workers) {
  return ReadClock(with_workers ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_THREAD_CPUTIME_ID);
}

}  // namespace

SourceKind KindOf(const RecordingConfig& config) {
  if (!config.replay.empty()) return SourceKind::kReplay;
  return config.spec.emulate ? SourceKind::kEmulator : SourceKind::kKernel;
}

Recording::Recording(message::Id id, message::Start start, Budget& budget,
                     Mailbox<message::ToServer>& server, Thread& thread)
    : id_(id),
      config_(std::move(start.config)),
      kind_(KindOf(config_)),
      budget_(budget),
      server_(server),
      thread_(thread),
      subscribers_(config_.name, budget, *this) {
  if (start.first) Subscribe(*start.first);
}

void Recording::Stop(const Ending& ending) {
  if (stop_) return;
  stop_ = ending;
  stopped_at_ = Clock::now();
}

bool Recording::StoppedFor(Clock::duration time) const {
  return stop_ && Clock::now() > stopped_at_ + time;
}

Result<> Recording::Begin(std::shared_ptr<FileOpener> files,
                          const std::vector<std::string>& notices) {
  AUXREEL_ASSIGN(DecodeOptions decode, config_.spec.ToDecodeOptions());
  decode.jobs = config_.spec.decode.jobs.value_or(1);
  decode.cache_bytes = budget_.RecordingShare();
  reader_ = std::make_unique<Reader>(std::move(files),
                                     ImageLimits{.page_bytes = budget_.RecordingShare() / 2});
  if (config_.rotation) {
    AUXREEL_ASSIGN(files_, RotatingFiles::Open(*config_.rotation, *reader_));
  }
  reader_->Attach(subscribers_, decode);
  subscribers_.Begin(*reader_, files_ ? &files_->sink() : nullptr);
  if (const auto duration = config_.spec.capture.duration) deadline_ = Clock::now() + *duration;
  begun_ = true;
  source_ = thread_.StatusOfSource();
  SendCounts();
  server_.Post({id_, message::Begun{notices}});
  for (const std::string& notice : notices) Announce(notice);
  return {};
}

void Recording::Announce(const std::string& notice) {
  server_.Post({id_, message::Notice{notice}});
  subscribers_.Announce(notice);
}

TracePolicy Recording::ChoosePolicy(const SourceStatus& source) const {
  if (!files_ && subscribers_.size() == 0) return TracePolicy::kIgnore;
  if (kind_ == SourceKind::kReplay) return TracePolicy::kDecode;
  const bool behind = kind_ == SourceKind::kKernel &&
                      (source.queued_bytes > budget_.RecordingShare() / 2 ||
                       static_cast<double>(source.queued_bytes) * seconds_a_byte_ > kMaxLagSeconds);
  const bool over_budget = budget_.CpuDebt().count() > 0 || budget_.MemoryIsShort();
  return behind || over_budget ? TracePolicy::kShed : TracePolicy::kDecode;
}

SubscriberSet::Backpressure Recording::AllowedBackpressure() const {
  using enum SubscriberSet::Backpressure;
  if (kind_ == SourceKind::kKernel && config_.spec.flight.when.empty()) return kNone;
  if (stop_) return kLittle;
  if (kind_ != SourceKind::kKernel) return kAny;
  // A flight recorder's window comes all at once, and then little for a long time. It can wait
  // for subscribers, but not at the cost of the next snapshot.
  const SourceStatus source = thread_.StatusOfSource();
  const TriggerStatus triggers = source.triggers.value_or(TriggerStatus());
  const std::uint64_t unwritten =
      triggers.fired - triggers.snapshots - triggers.suppressed - triggers.failed;
  // Input::Status() hides these from `queued_bytes`, where they would have trace shed.
  const std::uint64_t queued = source.bytes.in - source.bytes.out - source.bytes.dropped;
  if (unwritten >= TriggerListener::kMaxWaiting / 2 || queued > budget_.RecordingShare() / 2) {
    return kNone;
  }
  return unwritten > 0 ? kLittle : kAny;
}

std::chrono::nanoseconds Recording::TakeCpuTime() {
  const auto now = CpuTime(config_.spec.decode.jobs.value_or(1) > 1);
  return now - std::exchange(cpu_taken_until_, now);
}

void Recording::SendCounts() {
  message::Counts counts{.stopping = stopping(),
                         .emulated = emulated_.value_or(false),
                         .drain = source_.bytes,
                         .deliver = subscribers_.counts(),
                         .losses = reader_->ledger(),
                         .triggers = source_.triggers,
                         .subscribers = subscribers_.CountEach()};
  if (files_) {
    counts.files = files_->counts();
    counts.problem = files_->problem();
    if (const auto error = files_->TakeError()) {
      server_.Post({id_, message::Notice{*error, /*error=*/true}});
    }
  }
  server_.Update({id_, std::move(counts)}, [this](const message::ToServer& unread) {
    return unread.id == id_ && std::holds_alternative<message::Counts>(unread.body);
  });
}

Result<> Recording::Heartbeat() {
  thread_.ReadMail();
  SendCounts();
  if (kind_ != SourceKind::kReplay) return {};

  // All of a file's trace comes in one batch, so it is paced and ended from inside the pipeline.
  budget_.ChargeCpu(TakeCpuTime());
  while (budget_.CpuDebt().count() > 0 && !stop_) {
    std::this_thread::sleep_for(std::min<Clock::duration>(budget_.CpuDebt(), kRestStep));
    thread_.ReadMail();
    SendCounts();
  }
  if (stop_) return Fail(ErrorKind::kClosedPipe, "stopped");
  return {};
}

Result<> Recording::OnBatch(Batch batch, const SourceStatus& source) {
  const Clock::time_point start = Clock::now();
  if (start >= deadline_) Stop({});
  thread_.ReadMail();  // Who subscribed while the source gathered this batch must get it.
  source_ = source;
  if (batch.session && !std::exchange(emulated_, batch.session->emulated).has_value()) {
    for (const std::string& notice : DescribeIneffectiveLetters(config_.spec, *batch.session)) {
      Announce(notice);
    }
  }
  std::uint64_t trace_bytes = 0;
  for (const AuxChunk& chunk : batch.trace) trace_bytes += chunk.bytes.size();

  // Whoever makes us decode this batch must be there to get it.
  const TracePolicy policy = ChoosePolicy(source);
  subscribers_.Review();
  TakeCpuTime();
  const Result<> fed = reader_->Feed(std::move(batch), policy);
  if (files_) files_->Tick();
  if (policy == TracePolicy::kDecode) {
    budget_.ChargeCpu(TakeCpuTime());
    if (trace_bytes >= kMeasurableBytes) {
      const std::chrono::duration<double> taken = Clock::now() - start;
      seconds_a_byte_ =
          (3 * seconds_a_byte_ + taken.count() / static_cast<double>(trace_bytes)) / 4;
    }
  }
  for (const std::string& notice : reader_->TakeNotices()) Announce(notice);
  SendCounts();
  return fed;
}

Result<> Recording::Finish(const Result<>& outcome, const SourceStatus& source) {
  outcome_ = outcome;
  source_ = source;
  return {};
}

Ending Recording::End() {
  const Result<>& outcome = *outcome_;
  if (begun_) {
    std::ignore = reader_->Finish(outcome, source_);
    for (const std::string& notice : reader_->TakeNotices()) Announce(notice);
    SendCounts();  // So that `status` agrees with an end marker as soon as a client has one.
  }
  const bool failed = !outcome && outcome.error().kind != ErrorKind::kClosedPipe;
  Ending ending = failed ? Ending::Of(outcome.error()) : stop_.value_or(Ending{});
  subscribers_.End(ending);
  if (files_) files_->Close();
  if (begun_) SendCounts();
  return ending;
}

}  // namespace auxreel

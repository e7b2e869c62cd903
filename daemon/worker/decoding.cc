#include "daemon/worker/decoding.h"

#include <thread>
#include <utility>

#include "recorder/options/ineffective_options.h"

namespace auxreel {
namespace {

using Clock = DaemonLink::Clock;

constexpr std::chrono::milliseconds kReportInterval{40};
constexpr std::chrono::milliseconds kRestStep{100};

void ShedSamples(Batch& batch) {
  Gap gap{.cause = GapCause::kOverload};
  Bytes kept;
  for (const Record record : Records(batch.records)) {
    if (record.type() == PERF_RECORD_SAMPLE) {
      ++gap.count;
    } else {
      Append(kept, record.bytes());
    }
  }
  if (gap.count == 0) return;
  if (batch.records_until != kEndOfTime) gap.time = batch.records_until;
  batch.records = std::move(kept);
  batch.gaps.push_back(gap);
}

}  // namespace

Decoding::Decoding(const RecordingConfig& config, DaemonLink& daemon, QueueMemory& memory)
    : config_(config),
      daemon_(daemon),
      memory_(memory),
      folder_(daemon),
      subscribers_(config.name, memory, *this) {}

Result<> Decoding::Begin(std::shared_ptr<FileOpener> files, std::size_t share,
                         const ImageLimits& images) {
  const bool keeps_profiles = config_.spec.history.interval.has_value();
  AUXREEL_ASSIGN(DecodeOptions decode,
                 config_.spec.ToDecodeOptions(keeps_profiles ? kViewItrace : kDefaultItrace));
  decode.jobs = config_.spec.decode.jobs.value_or(1);
  decode.cache_bytes = share;
  reader_ = std::make_unique<Reader>(std::move(files), images);
  std::vector<EventSink*> kept;
  if (config_.rotation) {
    files_ = std::make_unique<RotatingFiles>(folder_, config_.rotation->file_bytes, *reader_);
    kept.push_back(&files_->sink());
  }
  if (keeps_profiles) {
    const auto keep = [this](const DateSpan& dates, ByteSpan pprof) {
      return daemon_.Ask(call::KeepProfile{dates.start.time_since_epoch(),
                                           dates.end.time_since_epoch(),
                                           Bytes(pprof.begin(), pprof.end())});
    };
    profiles_ = std::make_unique<ProfileKeeper>(config_.spec.history, *reader_, keep);
    DecodeForCallStacks(decode);
    kept.push_back(&profiles_->sink());
  }
  reader_->Attach(subscribers_, decode);
  subscribers_.Begin(*reader_, std::move(kept));
  return {};
}

void Decoding::Hear(const call::News& news) {
  heard_at_ = Clock::now();
  load_ = news.load;
  stopping_ = news.stopping;
  for (const std::string& notice : news.notices) subscribers_.Announce(notice);
  for (const Joiner& joiner : news.joiners) {
    std::ignore = daemon_.Ask(call::FollowQueue{joiner.client, subscribers_.Join(joiner)});
  }
}

void Decoding::Report() { Hear(daemon_.Ask(call::Report{Count()})); }

void Decoding::Announce(std::string_view notice) {
  std::ignore = daemon_.Ask(call::Notice{std::string(notice)});
  subscribers_.Announce(std::string(notice));
}

void Decoding::PassNotices() {
  for (const std::string& notice : reader_->TakeNotices()) Announce(notice);
  for (const auto& error : {files_ ? files_->TakeError() : std::nullopt,
                            profiles_ ? profiles_->TakeError() : std::nullopt}) {
    if (error) std::ignore = daemon_.Ask(call::Notice{*error, /*error=*/true});
  }
}

call::Tally Decoding::Count() const {
  std::string problem = files_ ? files_->problem() : "";
  if (problem.empty() && profiles_) problem = profiles_->problem();
  return {.emulated = session_ && session_->emulated,
          .decoding = decoding_,
          .drain = source_.bytes,
          .deliver = subscribers_.counts(),
          .files = files_ ? files_->counts() : StageCounts(),
          .profiles = profiles_ ? profiles_->counts() : StageCounts(),
          .losses = reader_ ? reader_->ledger() : LossLedger(),
          .subscribers = subscribers_.CountEach(),
          .queued_bytes = memory_.held(),
          .problem = std::move(problem)};
}

Bytes Decoding::DescribeTasks() const {
  Bytes records;
  if (!session_) return records;
  for (const Sideband& record : reader_->tasks().Preamble()) {
    AppendSideband(session_->events[0].attr, record, records);
  }
  return records;
}

Result<> Decoding::Heartbeat() {
  if (Clock::now() > heard_at_ + kReportInterval) Report();
  if (config_.replay.empty()) return {};

  // All of a file's trace comes in one batch, so it is paced and ended from inside the pipeline.
  while (load_.rest && !stopping_) {
    std::this_thread::sleep_for(kRestStep);
    Report();
  }
  if (stopping_) return Fail(ErrorKind::kClosedPipe, "stopped");
  return {};
}

TracePolicy Decoding::ChoosePolicy() const {
  if (!files_ && !profiles_ && subscribers_.size() == 0) return TracePolicy::kIgnore;
  return load_.shed_trace ? TracePolicy::kShed : TracePolicy::kDecode;
}

Result<> Decoding::OnBatch(Batch batch, const SourceStatus& source) {
  const Clock::time_point start = Clock::now();
  source_ = source;
  if (batch.trigger) Report();  // Its snapshot is written, so the source may now wait longer.
  if (batch.session && !std::exchange(session_, batch.session)) {
    for (const std::string& notice : DescribeIneffectiveLetters(config_.spec, *session_)) {
      Announce(notice);
    }
  }
  if (load_.shed_samples) ShedSamples(batch);

  // Whoever makes us decode this batch must be there to get it.
  const TracePolicy policy = ChoosePolicy();
  decoding_ = policy == TracePolicy::kDecode;
  subscribers_.Review();
  subscribers_.SpareOthers(load_.strained, last_batch_took_);
  const Result<> fed = reader_->Feed(std::move(batch), policy);
  if (files_) files_->Tick();
  PassNotices();
  last_batch_took_ = Clock::now() - start;
  return fed;
}

Result<> Decoding::Finish(const Result<>& /*outcome*/, const SourceStatus& source) {
  source_ = source;
  return {};
}

void Decoding::End(const Ending& ending) {
  std::ignore = reader_->Finish({}, source_);
  if (profiles_) std::ignore = profiles_->sink().Finish(reader_->ledger());
  PassNotices();
  Report();  // So that `status` agrees with an end marker as soon as a client has one.
  subscribers_.End(ending);
  if (files_) files_->Close();
  PassNotices();
}

}  // namespace auxreel

#include "recorder/run.h"

#include <algorithm>
#include <utility>

#include "base/heap.h"

namespace auxreel {

Result<> Run::Pump() {
  FlightRecorder* const flight = input_.flight.get();
  if (flight != nullptr) {
    flight->Connect(*input_.triggers, [this](Batch batch) {
      Deliver(std::move(batch));
      PassNotices();  // Several snapshots can be due at once, and each takes long.
    });
  }
  Result<> read;
  while (read && GoesOn()) {
    Result<std::optional<Batch>> next = input_.Next();
    if (!next) read = Failure(next.error());
    if (!next || !*next) break;
    if (flight != nullptr) {
      read = flight->OnBatch(**std::move(next), {});
    } else {
      Deliver(**std::move(next));
    }
  }
  Keep(read);
  if (flight != nullptr) Keep(flight->Finish(read, {}));
  PassNotices();
  while (!sinks_.empty()) Remove(*sinks_.front(), read);
  return result_;
}

bool Run::GoesOn() {
  PassNotices();
  return hooks_.go_on ? hooks_.go_on() : !sinks_.empty() || input_.flight;
}

void Run::Deliver(Batch batch) {
  if (hooks_.peek) hooks_.peek(batch);
  if (sinks_.empty()) return;
  const SourceStatus status = input_.Status();
  const auto give = [&](BatchSink& sink, Batch given) {
    if (const Result<> taken = sink.OnBatch(std::move(given), status); !taken) Remove(sink, taken);
  };
  // All but the last get a copy, which shares the trace's bytes.
  const std::vector<BatchSink*> sinks = sinks_;
  for (std::size_t i = 0; i + 1 < sinks.size(); ++i) give(*sinks[i], batch);
  give(*sinks.back(), std::move(batch));
}

void Run::Remove(BatchSink& sink, const Result<>& outcome) {
  if (std::erase(sinks_, &sink) == 0) return;
  Keep(outcome);
  Keep(sink.Finish(outcome, input_.Status()));
  std::ranges::for_each(sink.TakeNotices(), hooks_.notice);
}

void Run::PassNotices() {
  std::ranges::for_each(input_.source->TakeNotices(), hooks_.notice);
  if (input_.triggers) std::ranges::for_each(input_.triggers->TakeNotices(), hooks_.notice);
  if (input_.flight) std::ranges::for_each(input_.flight->TakeNotices(), hooks_.notice);
  for (BatchSink* sink : sinks_) std::ranges::for_each(sink->TakeNotices(), hooks_.notice);
}

void Run::Keep(const Result<>& result) {
  if (!result && (result_ || result_.error().kind == ErrorKind::kDamaged)) result_ = result;
}

Playback::Playback(Input input, const DecodeOptions& decode, EventFilter filter)
    : input_(std::move(input)),
      decode_(decode),
      filter_(std::move(filter)),
      reader_(std::make_unique<Reader>(input_.files)) {}

Result<Playback> Playback::Of(Result<Input> input, const RecordingSpec& options,
                              std::string_view default_letters) {
  if (!input) return Failure(input.error());
  AUXREEL_ASSIGN(const DecodeOptions decode, options.ToDecodeOptions(default_letters));
  Playback playback(std::move(*input), decode, options.filter);
  for (const BareFile& file : options.bare.images) {
    AUXREEL_TRY(playback.reader_->images().AddBareFile(file.path, file.address));
  }
  return playback;
}

Result<> Playback::Into(EventSink& sink, const NoticeSink& notice) {
  KeepHeapInHugePages();
  reader_->Attach(sink, decode_, filter_);
  const auto stop_if_satisfied = [this](const Batch& /*next*/) {
    if (decode_.satisfied && decode_.satisfied()) input_.source->Stop();
  };
  Run run(input_, {.notice = notice, .peek = stop_if_satisfied});
  run.Add(*reader_);
  Result<> played = run.Pump();
  reader_->Detach();
  return played;
}

}  // namespace auxreel

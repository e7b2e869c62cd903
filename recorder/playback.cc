#include "recorder/playback.h"

#include "decoder/pipeline/filter.h"
#include "decoder/pipeline/pipeline.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

// Ends a sink with a summary that also has the losses which only the file's writer saw.
class WithStoredLosses final : public ForwardingSink {
 public:
  WithStoredLosses(EventSink& next, const ReplaySource* replay)
      : ForwardingSink(next), replay_(replay) {}

  [[nodiscard]] LossLedger Complete(LossLedger summary) const {
    if (replay_ != nullptr) replay_->RaiseToStoredLosses(summary);
    return summary;
  }

  Result<> Finish(const LossLedger& summary) override { return next().Finish(Complete(summary)); }

 private:
  const ReplaySource* replay_;
};

}  // namespace

Playback::Playback(Input input, const DecodeOptions& decode, EventFilter filter)
    : input_(std::move(input)),
      decode_(decode),
      filter_(std::move(filter)),
      programs_(std::make_unique<Programs>(input_.files)) {}

Result<Playback> Playback::OfFile(const std::string& path, const RecordingSpec& options,
                                  std::string_view default_letters) {
  AUXREEL_ASSIGN(Input input, OpenFileInput(path, options));
  return Of(std::move(input), options, default_letters);
}

Result<Playback> Playback::Live(const RecordingSpec& options, std::string_view default_letters) {
  AUXREEL_ASSIGN(Input input, OpenLiveInput(options));
  return Of(std::move(input), options, default_letters);
}

Result<Playback> Playback::Of(Input input, const RecordingSpec& options,
                              std::string_view default_letters) {
  AUXREEL_ASSIGN(const DecodeOptions decode, options.ToDecodeOptions(default_letters));
  Playback playback(std::move(input), decode, options.filter);
  for (const BareFile& file : options.bare.images) {
    AUXREEL_TRY(playback.programs_->images.AddBareFile(file.path, file.address));
  }
  return playback;
}

Result<> Playback::Into(EventSink& sink, const NoticeSink& notice) {
  const auto filter = filter_.empty() ? nullptr : MakeFilter(filter_, tasks(), symbols(), sink);
  WithStoredLosses front(filter ? *filter : sink, input_.replay);
  Pipeline pipeline(decode_, programs_->images, tasks(), front);
  const auto pass_notices = [&] {
    for (const std::string& text : input_.source->TakeNotices()) notice(text);
    for (const std::string& text : programs_->images.TakeNotices()) notice(text);
  };

  Result<> fed;
  while (fed) {
    pass_notices();
    auto batch = input_.source->Next();
    if (batch && !*batch) break;
    fed = batch ? pipeline.Feed(std::move(**batch)) : Failure(batch.error());
  }
  const Result<> finished = pipeline.Finish();
  pass_notices();
  if (const auto text = pipeline.Advice()) notice(*text);
  summary_ = front.Complete(pipeline.summary());
  return !fed && (finished || fed.error().kind != ErrorKind::kDamaged) ? fed : finished;
}

}  // namespace auxreel

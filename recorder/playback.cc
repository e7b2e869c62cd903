#include "recorder/playback.h"

namespace auxreel {

Playback::Playback(Input input, const DecodeOptions& decode, EventFilter filter)
    : input_(std::move(input)),
      decode_(decode),
      filter_(std::move(filter)),
      reader_(std::make_unique<Reader>(input_.files)) {}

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
    AUXREEL_TRY(playback.reader_->images().AddBareFile(file.path, file.address));
  }
  return playback;
}

Result<> Playback::Into(EventSink& sink, const NoticeSink& notice) {
  reader_->Attach(sink, decode_, filter_);
  Run run(input_, {.notice = notice});
  run.Add(*reader_);
  Result<> played = run.Pump();
  reader_->Detach();
  return played;
}

}  // namespace auxreel

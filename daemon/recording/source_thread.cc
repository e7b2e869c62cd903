#include "daemon/recording/source_thread.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/units.h"

namespace auxreel {
namespace {

// A recording that leaves a source to others stays until quiet trace has been flushed.
constexpr std::chrono::milliseconds kLeavingGrace{300};

constexpr std::size_t kMaxNotices = 16;
constexpr message::Id kEveryRecording = 0;

Result<Input> OpenInput(const RecordingConfig& config, LiveSettings settings) {
  if (!config.replay.empty()) {
    if (std::error_code ignored; std::filesystem::is_other(config.replay, ignored)) {
      return Fail("{} is not a file, so it cannot be replayed.", config.replay);
    }
    return OpenFileInput(config.replay, config.spec);
  }
  RecordingSpec spec = config.spec;
  spec.capture.duration.reset();  // The recording keeps its own, since sources can be shared.
  AUXREEL_ASSIGN(const UniqueFd nothing, OpenFile("/dev/null", O_RDONLY));
  settings.emulator = {.stdin_fd = nothing.get(), .close_other_fds = true};
  return OpenLiveInput(spec, std::move(settings));
}

// Answers a `snapshot` request once the file is there: a reply with its size, then its bytes.
SnapshotTaker SnapshotReply(std::string recording, std::shared_ptr<Outbox> outbox, Budget& budget) {
  return [recording = std::move(recording), outbox = std::move(outbox),
          &budget](const Result<UniqueFd>& file) {
    constexpr std::size_t kPieceSize = 1 << 20;
    if (!file) return outbox->ReplyAndClose(Failure(file.error()));
    const std::uint64_t size = FileSize(file->get());
    if (budget.queued_bytes() + size > budget.limits().max_memory / 2) {
      return outbox->ReplyAndClose(Refuse(
          Refusal::kLimitReached,
          "the daemon has no room to send a snapshot of {}.\nTry again, or raise max_memory.",
          FormatSize(size)));
    }
    outbox->Reply(
        Value::Object().Set("recording", Value::Text(recording)).Set("bytes", Value::Number(size)));
    for (std::uint64_t offset = 0; offset < size; offset += kPieceSize) {
      outbox->Send(budget.Share(ReadRange(file->get(), offset, kPieceSize)));
    }
    outbox->SendMessage(FrameHeader::Kind::kEnd, R"({"outcome":"done"})");
    outbox->Close();
  };
}

}  // namespace

SourceThread::SourceThread(message::Id id, RecordingConfig config, LiveSettings settings,
                           Budget& budget, Mailbox<message::ToServer>& server)
    : id_(id),
      config_(std::move(config)),
      budget_(budget),
      server_(server),
      thread_(&SourceThread::Main, this, std::move(settings)) {}

SourceThread::~SourceThread() {
  Post({kEveryRecording, message::Stop{}});
  Post({kEveryRecording, message::Open{}});
  thread_.join();
}

void SourceThread::Main(LiveSettings settings) {
  pthread_setname_np(pthread_self(), "auxreel-source");
  while (recordings_.empty() || !recordings_.front().open()) {
    inbox_.Wait();
    ReadMail();
  }
  settings.kernel.queue_bytes = budget_.RecordingShare();
  Result<> unfed = message::SharedSourceEnded();  // The outcome of those that the Run never had.
  if (auto input = OpenInput(config_, std::move(settings))) {
    input_ = *std::move(input);
    Pump();
  } else {
    unfed = Failure(input.error());
    ReadMail();  // Whoever has come meanwhile gets the error too.
  }
  ending_ = true;
  server_.Post({id_, message::SourceEnded{}});
  input_.reset();  // A client that has its end marker must find PT free.
  while (!recordings_.empty()) {
    if (!recordings_.front().finished()) std::ignore = recordings_.front().Finish(unfed, {});
    End(recordings_.begin());
  }
  malloc_trim(0);  // What they freed lies between other recordings' memory, and would stay ours.
  server_.Post({id_, message::SourceClosed{}});
}

void SourceThread::ReadMail() {
  for (message::ToThread& message : inbox_.Take()) {
    if (auto* start = std::get_if<message::Start>(&message.body); start != nullptr && !ending_) {
      Recording::Thread& thread = *this;
      recordings_.emplace_back(message.id, std::move(*start), budget_, server_, thread);
    }
    for (Recording& recording : recordings_) {
      if (message.id == recording.id() || message.id == kEveryRecording) Handle(message, recording);
    }
  }
  StopSourceIfUnwanted();
}

void SourceThread::Handle(message::ToThread& message, Recording& recording) {
  if (std::holds_alternative<message::Open>(message.body)) {
    recording.Open();
  } else if (const auto* stop = std::get_if<message::Stop>(&message.body)) {
    recording.Stop(stop->ending);
  } else if (const auto* subscribe = std::get_if<message::Subscribe>(&message.body)) {
    recording.Subscribe(subscribe->subscription);
  } else if (const auto* snapshot = std::get_if<message::Snapshot>(&message.body)) {
    if (ending_ || !input_ || !input_->flight) return;
    input_->flight->Snapshot(SnapshotReply(recording.config().name, snapshot->outbox, budget_));
  }
}

SourceStatus SourceThread::StatusOfSource() const {
  return input_ ? input_->Status() : SourceStatus();
}

void SourceThread::StopSourceIfUnwanted() {
  if (ending_ || !input_ || !std::ranges::all_of(recordings_, &Recording::stopping)) return;
  ending_ = true;
  input_->source->Stop();
}

void SourceThread::Pump() {
  const auto announce = [this](std::string_view text) {
    if (notices_.size() < kMaxNotices) notices_.emplace_back(text);
    for (Recording& recording : recordings_) {
      if (recording.begun()) recording.Announce(std::string(text));
    }
  };
  Run run(*input_, {.notice = announce,
                    .go_on = [&] { return BetweenBatches(run); },
                    .peek = [this](const Batch& batch) { catch_up_.Note(batch); }});
  std::ignore = run.Pump();  // Each recording has been told its own outcome.
}

bool SourceThread::BetweenBatches(Run& run) {
  ReadMail();
  for (auto recording = recordings_.begin(); recording != recordings_.end();) {
    if (recording->open() && !recording->begun()) {
      run.Add(*recording);
      if (const Result<> begun = Begin(*recording); !begun) run.Remove(*recording, begun);
    } else if (!ending_ && recording->StoppedFor(kLeavingGrace)) {
      run.Remove(*recording);
    }
    recording = recording->finished() ? End(recording) : std::next(recording);
  }
  StopSourceIfUnwanted();
  return !recordings_.empty();
}

Result<> SourceThread::Begin(Recording& recording) {
  const auto earlier = std::ranges::find_if(recordings_, &Recording::begun);
  std::vector<std::string> notices = notices_;
  const CaptureSpec& wanted = recording.config().spec.capture;
  const CaptureSpec& opened = config_.spec.capture;
  if (wanted.aux_size != opened.aux_size || wanted.ring_size != opened.ring_size) {
    notices.emplace_back(
        "it shares PT that is already running, whose buffers keep their sizes; "
        "to change them, stop all the recordings that share it");
  }
  AUXREEL_TRY(recording.Begin(input_->files, notices));
  if (catch_up_.empty()) return {};
  if (earlier == recordings_.end()) return message::SharedSourceEnded();
  return recording.OnBatch(catch_up_.Summarize(earlier->tasks()), {});
}

SourceThread::Recordings::iterator SourceThread::End(Recordings::iterator recording) {
  message::ToServer ended{recording->id(), message::Ended{recording->End()}};
  const auto next = recordings_.erase(recording);
  server_.Post(std::move(ended));
  return next;
}

}  // namespace auxreel

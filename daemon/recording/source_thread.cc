#include "daemon/recording/source_thread.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <new>
#include <system_error>

#include "daemon/recording/snapshot_reply.h"

namespace auxreel {
namespace {

// A recording that leaves a source to others stays until quiet trace has been flushed.
constexpr std::chrono::milliseconds kLeavingGrace{300};

constexpr std::size_t kMaxNotices = 16;
constexpr message::Id kEveryRecording = 0;

Result<> CheckReplay(const RecordingConfig& config) {
  if (std::error_code ignored; !std::filesystem::is_other(config.replay, ignored)) return {};
  return Fail("{} is not a file, so it cannot be replayed.", config.replay);
}

Failure OutOf(std::string_view what) {
  return Refuse(Refusal::kLimitReached,
                "the daemon is out of {}.\nStop a recording, or raise the daemon's limits.", what);
}

}  // namespace

SourceThread::SourceThread(message::Id id, RecordingConfig config, LiveSettings settings,
                           Facilities facilities)
    : id_(id),
      config_(std::move(config)),
      facilities_(facilities),
      thread_(&SourceThread::Main, this, std::move(settings)) {}

SourceThread::~SourceThread() {
  Abandon();
  thread_.join();
}

void SourceThread::Abandon() {
  Post({kEveryRecording, message::Stop{}});
  Post({kEveryRecording, message::Open{}});
  const std::lock_guard lock(stoppable_mutex_);
  if (stoppable_ != nullptr) stoppable_->Stop();
}

void SourceThread::Main(LiveSettings settings) {
  pthread_setname_np(pthread_self(), "auxreel-source");
  Result<> recorded;
  std::optional<Error> shortage;
  try {
    recorded = Record(std::move(settings));
  } catch (const std::bad_alloc&) {
    shortage = OutOf("memory").value();
  } catch (const std::system_error&) {
    shortage = OutOf("threads").value();
  }
  ReadMail();  // Whoever has come meanwhile gets the error too.
  ending_ = true;
  facilities_.server.Post({id_, message::SourceEnded{}});
  for (Recording& recording : recordings_) {
    if (shortage) recording.Abort(*shortage);
    if (recording.finished()) continue;
    std::ignore = recording.Finish(recorded ? message::SharedSourceEnded() : recorded, {});
  }
  CloseSource();  // A client that has its end marker must find PT free.
  while (!recordings_.empty()) End(recordings_.begin());
  live_ = {};
  malloc_trim(0);  // What they freed lies between other recordings' memory, and would stay ours.
  facilities_.server.Post({id_, message::SourceClosed{}});
}

Result<> SourceThread::Record(LiveSettings settings) {
  while (recordings_.empty() || !recordings_.front().open()) {
    inbox_.Wait();
    ReadMail();
  }
  Recording& first = recordings_.front();
  AUXREEL_TRY(first.StartWorker());
  if (KindOf(config_) == SourceKind::kKernel) {
    AUXREEL_TRY(OpenSource(first, std::move(settings)));
    Pump();
    return {};
  }
  AUXREEL_TRY(config_.spec.emulate ? first.StartCommand() : CheckReplay(config_));
  if (Result<> begun = first.Begin({}, nullptr); !begun) {
    if (config_.spec.emulate && begun.error().errnum == EACCES) {
      begun.error().message += "\nLet the user of emulated commands run it, or set emulate_user.";
    }
    return begun;
  }
  return first.Finish(first.Play(), {});
}

Result<> SourceThread::OpenSource(Recording& first, LiveSettings settings) {
  Budget& budget = facilities_.budget;
  settings.kernel.queue_bytes = budget.RecordingShare(first.account());
  settings.kernel.descriptors = budget.DescriptorsOf(first.account());
  settings.kernel.ring_bytes = budget.RingsOf(first.account());
  settings.kernel.locate_symbol = std::bind_front(&Recording::LocateSymbol, &first);
  settings.programs = &first.programs();  // A source with triggers is never shared.
  settings.files = live_.files = MakeLiveFiles(settings.client);

  RecordingSpec spec = config_.spec;
  spec.capture.duration.reset();  // The recording keeps its own, since sources can be shared.
  AUXREEL_ASSIGN(input_, OpenLiveInput(spec, std::move(settings)));
  const std::lock_guard lock(stoppable_mutex_);
  stoppable_ = input_->source.get();
  return {};
}

void SourceThread::CloseSource() {
  {
    const std::lock_guard lock(stoppable_mutex_);
    stoppable_ = nullptr;
  }
  input_.reset();
}

void SourceThread::ReadMail() {
  for (message::ToThread& message : inbox_.Take()) {
    if (auto* start = std::get_if<message::Start>(&message.body); start != nullptr && !ending_) {
      Recording::Thread& thread = *this;
      recordings_.emplace_back(message.id, std::move(*start), facilities_, live_, thread);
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
    if (ending_ || !input_ || !input_->triggers) return;
    input_->triggers->Snapshot(SnapshotReply(recording.config().name, snapshot->outbox,
                                             facilities_.budget, recording.account()));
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
  const auto peek = [this](const Batch& batch) {
    catch_up_.Note(batch);
    live_.maps.Note(batch);
  };
  Run run(*input_,
          {.notice = announce, .go_on = [&] { return BetweenBatches(run); }, .peek = peek});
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
  AUXREEL_TRY(recording.Begin(notices, input_->triggers.get()));
  if (catch_up_.empty()) return {};
  if (earlier == recordings_.end()) return message::SharedSourceEnded();
  auto tasks = earlier->DescribeTasks();
  if (!tasks) return message::SharedSourceEnded();
  return recording.OnBatch(catch_up_.Summarize(*std::move(tasks)), {});
}

SourceThread::Recordings::iterator SourceThread::End(Recordings::iterator recording) {
  // The server hears first, since reaping a worker that a file system holds can take for ever.
  facilities_.server.Post({recording->id(), message::Ended{recording->End()}});
  return recordings_.erase(recording);
}

}  // namespace auxreel

#include "daemon/worker/worker.h"

#include <malloc.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "base/message.h"
#include "base/text.h"
#include "daemon/ipc/shared_segment.h"
#include "daemon/worker/decoding.h"
#include "recorder/run.h"

namespace auxreel {
namespace {

constexpr std::chrono::seconds kTrimInterval{5};

// The daemon stops the command itself.
class RemoteCommand final : public EmulatorHost {
 public:
  explicit RemoteCommand(DaemonLink& daemon) : daemon_(daemon) {}

  void Stop() override {}
  std::optional<int> Check() override { return daemon_.Ask(call::CheckCommand{}); }

 private:
  DaemonLink& daemon_;
};

class Worker {
 public:
  explicit Worker(const SharedSegment& segment)
      : segment_(segment), daemon_(UniqueFd(kWorkerSocket), segment.window()) {}

  [[noreturn]] void Obey() {
    for (DaemonLink::Order order = daemon_.AwaitFirst();;) {
      file_ = std::move(order.file);
      const auto obey = [this]<typename Command>(Command& command) {
        const typename Command::Answer answer = Do(std::move(command));
        file_.reset();
        return daemon_.AnswerAndAwait(answer);
      };
      order = std::visit(obey, order.command);
    }
  }

 private:
  Result<> Do(call::Setup setup) {
    MonotonicNow();  // Its first call reads /proc.
    AUXREEL_TRY(EnterSandbox(setup.confinement, kWorkerSocket));
    file_broker = &broker_;
    config_ = std::move(setup.config);
    share_ = setup.share;
    images_ = {.page_bytes = share_ / 2,
               .dwarf_bytes = std::min(setup.memory_limit / 4, ImageLimits{}.dwarf_bytes)};
    doorbell_ = std::move(file_);
    decoding_.emplace(config_, daemon_, memory_.emplace(segment_.queues(), doorbell_.get()));
    if (!config_.spec.flight.when.empty()) {
      flight_ = FlightRecorder::Make(config_.spec.flight, share_, live_files_);
      flight_->Connect(triggers_, [this](Batch batch) { PassOn(std::move(batch)); });
    }
    return {};
  }

  call::Outcome Do(const call::Begin& begin) {
    live_files_->set_kernel_copy(begin.kernel_copy);
    decoding_->Hear(begin.news);
    return OutcomeOf(Begin(begin.emulated_pid));
  }

  Result<> Begin(pid_t emulated_pid) {
    if (KindOf(config_) == SourceKind::kReplay) {
      AUXREEL_ASSIGN(input_, OpenFileInput(config_.replay, config_.spec));
    } else if (KindOf(config_) == SourceKind::kEmulator) {
      AUXREEL_ASSIGN(auto source, ReadEmulator(config_.spec.capture, std::move(file_), emulated_pid,
                                               std::make_unique<RemoteCommand>(daemon_)));
      input_ = Input{.source = std::move(source), .files = live_files_};
    }
    return decoding_->Begin(input_ ? input_->files : live_files_, share_, images_);
  }

  call::Outcome Do(call::Feed feed) {
    decoding_->Hear(feed.news);
    TrimHeap();
    if (!flight_) return OutcomeOf(decoding_->OnBatch(std::move(feed.batch), {}));
    triggers_.SetFired(std::move(feed.fired));
    const Result<> taken = flight_->OnBatch(std::move(feed.batch), {});
    return OutcomeOf(taken ? passed_on_ : taken);
  }

  // What a snapshot or a burst has freed lies between what lasts. It would stay resident, and count
  // against the user's budget.
  void TrimHeap() {
    const auto now = DaemonLink::Clock::now();
    if (now < trimmed_at_ + kTrimInterval) return;
    trimmed_at_ = now;
    malloc_trim(0);
  }

  void PassOn(Batch batch) {
    if (passed_on_) passed_on_ = decoding_->OnBatch(std::move(batch), {});
    for (const std::string& notice : flight_->TakeNotices()) decoding_->Announce(notice);
  }

  call::Outcome Do(call::Play /*play*/) {
    // Who subscribed while the source gathered a batch must get it.
    Run run(*input_, {.notice = [this](std::string_view text) { decoding_->Announce(text); },
                      .peek = [this](const Batch& /*batch*/) { decoding_->Report(); }});
    run.Add(*decoding_);
    return OutcomeOf(run.Pump());
  }

  call::Outcome Do(const call::End& end) {
    decoding_->Hear(end.news);
    decoding_->End(end.ending);
    return OutcomeOf({});
  }

  Bytes Do(call::DescribeTasks /*describe*/) { return decoding_->DescribeTasks(); }

  static Result<FileRange> Do(const call::LocateSymbol& locate) {
    return LocateSymbol(locate.file, locate.symbol);
  }

  std::vector<Result<FoundProbes>> Do(const call::FindProbes& find) {
    return flight_->programs().Find(file_.get(), find.pid, find.path, find.queries);
  }

  std::optional<ProbeSites> Do(const call::FindReturnSite& find) {
    return flight_->programs().ReturnSiteAt(file_.get(), find.pid, find.path, find.offset);
  }

  std::optional<OwnedMapping> Do(const call::FindCode& find) {
    return flight_->programs().CodeAt(find.pid, find.address);
  }

  [[nodiscard]] call::Outcome OutcomeOf(Result<> result) const {
    return {std::move(result), decoding_->Count()};
  }

  const SharedSegment& segment_;
  DaemonLink daemon_;
  RemoteBroker broker_{daemon_};
  RemoteTriggers triggers_{daemon_};
  const std::shared_ptr<FileOpener> live_files_ = std::make_shared<RemoteLiveFiles>(daemon_);
  UniqueFd file_;  // The command's.
  DaemonLink::Clock::time_point trimmed_at_ = DaemonLink::Clock::now();

  RecordingConfig config_;
  std::size_t share_ = 0;
  ImageLimits images_;
  UniqueFd doorbell_;
  std::optional<QueueMemory> memory_;
  std::optional<Input> input_;  // Of a source that is read here.
  std::optional<Decoding> decoding_;
  std::unique_ptr<FlightRecorder> flight_;
  Result<> passed_on_;  // The first failure of what it has passed on.
};

void PrepareWorker() {
  prctl(PR_SET_NAME, kWorkerName);
  std::signal(SIGXFSZ, SIG_IGN);
  ExitWhenOutOfMemory(kWorkerName, kWorkerOutOfMemory);

  // Batches are made and freed by the thousand: without this, each costs page faults.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  mallopt(M_ARENA_MAX, 1);
}

}  // namespace

int RunWorker(const char* segment_id) {
  PrepareWorker();
  const auto segment =
      SharedSegment::Attach(static_cast<int>(ParseUnsigned(segment_id).value_or(INT32_MAX)));
  if (!segment) return ReportError(kWorkerName, segment.error());
  Worker(**segment).Obey();
}

}  // namespace auxreel

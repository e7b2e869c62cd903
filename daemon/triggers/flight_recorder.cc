#include "daemon/triggers/flight_recorder.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "base/escape.h"
#include "base/regular_file.h"
#include "base/units.h"
#include "daemon/triggers/arming.h"
#include "daemon/triggers/flight_spec.h"
#include "daemon/triggers/snapshot_folder.h"
#include "daemon/triggers/trace_window.h"
#include "daemon/triggers/window.h"
#include "decoder/code/code_embedder.h"
#include "decoder/code/image_store.h"
#include "kernel-iface/capture/promises.h"
#include "proto/perfdata/writer.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr nanoseconds kDefaultWindow = 500ms;
constexpr nanoseconds kLongestCall = 10s;  // Beyond its threshold, that a snapshot can hold whole.
constexpr std::size_t kMaxWindowBytes = std::size_t{32} << 20;
constexpr unsigned kDefaultKeep = 100;
constexpr std::uint64_t kDefaultMaxDisk = std::uint64_t{1} << 30;

// Nobody waits for the records, so they are fetched seldom.
constexpr std::chrono::milliseconds kSweepInterval = 50ms;

std::string Length(std::uint64_t ns) { return FormatDuration(nanoseconds(ns)); }

std::string Describe(const Trigger& trigger) {
  std::string text = trigger.when;
  if (trigger.tid > 0) text += fmt::format(", thread {}", trigger.tid);
  if (trigger.start != PerfTime()) text += ", for " + Length(trigger.time.ns - trigger.start.ns);
  text += "; frozen after " + Length(trigger.freeze_ns);
  if (trigger.suppressed != 0) text += fmt::format("; {} suppressed before it", trigger.suppressed);
  if (trigger.missing_ns == 0) return text;
  return text + fmt::format("; the ring did not reach back to the start: {} is missing",
                            Length(trigger.missing_ns));
}

class Recorder final : public FlightRecorder {
 public:
  Recorder(CaptureSpec spec, FlightOptions options, const KernelSourceOptions& kernel,
           std::shared_ptr<FileOpener> files, std::optional<uid_t> member)
      : spec_(std::move(spec)),
        options_(std::move(options)),
        files_(std::move(files)),
        images_(*files_),
        tasks_(images_),
        arming_(options_.when, spec_, member, tasks_),
        window_(tasks_, std::min(kernel.queue_bytes, kMaxWindowBytes),
                [this](const Sideband& record) { arming_.Follow(record); }) {}

  ~Recorder() override {
    for (const Waiting& waiting : waiting_) {
      if (waiting.taker) waiting.taker(Fail("the recording ended before the snapshot was written"));
    }
  }

  Result<> Start(KernelSourceOptions kernel) {
    if (!options_.folder.empty()) {
      AUXREEL_ASSIGN(folder_,
                     SnapshotFolder::Open(options_.folder, options_.keep.value_or(kDefaultKeep),
                                          options_.max_disk.value_or(kDefaultMaxDisk)));
    }
    kernel.before_exec = [this](std::int32_t pid) { return arming_.AddCommand(pid); };
    kernel.busy_sweep_interval = kSweepInterval;
    AUXREEL_ASSIGN(source_, OpenKernelSource(spec_, kernel));
    tripwire_.emplace(options_, spec_.pids.empty() ? spec_.tids : std::vector<std::int32_t>(),
                      arming_.probes(), [this] { source_->Snapshot(); });
    AUXREEL_TRY(Pull());  // The processes that exist, and so their probes.
    AUXREEL_TRY(arming_.CheckConditions());
    if (!spec_.snapshot) Notice("without Intel PT, snapshots hold samples and not exact calls");
    TellWhetherArmed();
    return {};
  }

  Result<std::optional<Batch>> Next() override {
    if (!OldestIsReady()) {
      if (ended_) return std::nullopt;
      AUXREEL_TRY(Pull());
      TellWhetherArmed();
    }
    Batch out;
    if (OldestIsReady()) {
      TakeSnapshot(out);
    } else if (!ended_ && waiting_.empty()) {
      const nanoseconds kept = std::max(Reach(), kLongestCall) + 2 * options_.LongestThreshold();
      window_.DropBefore(Before(window_.complete_until(), kept), passed_on_);
    }
    out.records = std::exchange(passed_on_, {});
    if (told_session_ != window_.session()) out.session = told_session_ = window_.session();
    out.records_until = out.trace_until = window_.passed_until();
    return out;
  }

  void Stop() override { source_->Stop(); }
  void Snapshot() override { tripwire_->FireByHand(nullptr); }
  void SnapshotFor(SnapshotTaker taker) override { tripwire_->FireByHand(std::move(taker)); }

  [[nodiscard]] SourceStatus Status() const override {
    SourceStatus status = source_->Status();
    status.queued_bytes = 0;  // They are for the window: no reason to shed a snapshot's trace.
    status.triggers = tripwire_->Counts();
    status.triggers->armed = armed_;
    return status;
  }

  std::vector<std::string> TakeNotices() override {
    std::vector<std::string> notices = source_->TakeNotices();
    const std::lock_guard lock(mutex_);
    for (std::string& notice : std::exchange(notices_, {})) notices.push_back(std::move(notice));
    return notices;
  }

 private:
  // A trigger, on the records' clock, until all of its window has arrived.
  struct Waiting : Tripwire::Fired {
    PerfTime end;
    std::optional<std::vector<AuxChunk>> trace;
  };

  Result<> Pull() {
    AUXREEL_ASSIGN(std::optional<Batch> next, source_->Next());
    Batch batch = std::move(next).value_or(Batch{.records_until = kEndOfTime});
    ended_ = batch.records_until == kEndOfTime;
    if (ended_) tripwire_->Stop();
    const bool snapshot = batch.snapshot || ended_;
    const std::vector<AuxChunk> trace = std::exchange(batch.trace, {});
    window_.Add(std::move(batch), passed_on_);
    Collect();
    if (snapshot) HandOut(trace);

    for (const TriggerHit& hit : std::exchange(new_callers_, tripwire_->TakeNewCallers())) {
      arming_.AddCaller(hit);  // A sweep late, so that the caller's map is known.
    }
    return {};
  }

  void Collect() {
    for (Tripwire::Fired& fired : tripwire_->TakeFired()) {
      Trigger& trigger = fired.trigger;
      if (const auto& pt = window_.session()->pt; pt && pt->time) {
        const std::uint64_t offset =
            pt->time->ToPerfTime({__builtin_ia32_rdtsc()}).ns - MonotonicNow().ns;
        trigger.time.ns += offset;
        if (trigger.start != PerfTime()) trigger.start.ns += offset;
      }
      const PerfTime end{trigger.time.ns + trigger.freeze_ns};
      Waiting& waiting = waiting_.emplace_back(std::move(fired), end);
      if (!spec_.snapshot) waiting.trace.emplace();
    }
  }

  // Rings that were frozen for one trigger serve all that fired before they were copied.
  void HandOut(const std::vector<AuxChunk>& trace) {
    const auto& pt = window_.session()->pt;
    const bool timed = pt && pt->time && !trace.empty();
    for (Waiting& waiting : waiting_) {
      const PerfTime copied = timed ? pt->time->ToPerfTime(trace.front().reference) : waiting.end;
      if (waiting.trace || (copied < waiting.trigger.time && !ended_)) continue;
      waiting.trace = trace;
      waiting.end = std::max(waiting.end, copied);
    }
  }

  // If the queue had no room for its trace, a trigger goes without in the end.
  [[nodiscard]] bool OldestIsReady() const {
    if (waiting_.empty()) return false;
    const Waiting& oldest = waiting_.front();
    return Before(window_.complete_until(), oldest.trace ? 0s : 1s) >= oldest.end;
  }

  [[nodiscard]] nanoseconds Reach() const { return options_.window.value_or(kDefaultWindow); }

  [[nodiscard]] PerfTime WantedStart() const {
    PerfTime start = kEndOfTime;
    for (const Waiting& waiting : waiting_) {
      start = std::min(start, Before(waiting.trigger.time, Reach()));
      if (waiting.trigger.start == PerfTime()) continue;
      start = std::min(start, Before(waiting.trigger.start, options_.LongestThreshold()));
    }
    return start;
  }

  void TakeSnapshot(Batch& out) {
    window_.DropBefore(WantedStart(), passed_on_);
    Waiting waiting = std::move(waiting_.front());
    waiting_.pop_front();
    Batch snapshot{.session = window_.session(),
                   .records = window_.Snapshot(waiting.end, passed_on_),
                   .trace = std::move(waiting.trace).value_or(std::vector<AuxChunk>()),
                   .gaps = window_.TakeGaps(waiting.end),
                   .snapshot = spec_.snapshot,
                   .trigger = std::move(waiting.trigger)};
    TrimTrace(snapshot.trace, *snapshot.session, window_.start());
    Trigger& trigger = *snapshot.trigger;
    if (trigger.start != PerfTime()) {
      const PerfTime since =
          std::clamp(std::max(window_.start(), TracedSince(snapshot)), trigger.start, trigger.time);
      trigger.missing_ns = since.ns - trigger.start.ns;
    }

    const Result<std::string> place = Store(snapshot, waiting.taker);
    tripwire_->Done(place.has_value());
    if (place) {
      Notice(fmt::format("{}: {}", *place, TerminalText(Describe(trigger))));
    } else if (std::exchange(last_failure_, place.error().message) != place.error().message) {
      Notice("a snapshot is lost: " + place.error().message);
    }
    out = std::move(snapshot);
    out.session = nullptr;
  }

  // Says where it went.
  Result<std::string> Store(const Batch& snapshot, const SnapshotTaker& taker) {
    if (!taker && !folder_) return "triggered";
    Result<UniqueFd> file = WriteFile(snapshot);
    if (!taker) return file.and_then([&](const UniqueFd& whole) { return folder_->Keep(whole); });
    Result<std::string> place = file.map([](const UniqueFd&) { return std::string("sent"); });
    taker(std::move(file));
    return place;
  }

  Result<UniqueFd> WriteFile(const Batch& snapshot) {
    AUXREEL_ASSIGN(UniqueFd file, folder_ ? folder_->NewFile() : MakeMemoryFile());
    // Copies of the stack are most of a sampled snapshot, and much alike.
    const auto writer = PerfDataWriter::ToFile(UniqueFd(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)),
                                               "a snapshot in " + options_.folder,
                                               {.zstd_level = spec_.snapshot ? 0 : 1});
    AUXREEL_TRY(writer->SetSession(*snapshot.session));
    AUXREEL_TRY(writer->WriteAttachment(OwnKind::kTrigger, EncodeTrigger(*snapshot.trigger)));
    AUXREEL_TRY(writer->WriteBatch(snapshot));
    CodeEmbedder code(images_, *writer, true);
    AUXREEL_TRY(code.OnBatch(snapshot));
    AUXREEL_TRY(code.Finish());
    AUXREEL_TRY(writer->Finish());
    return file;
  }

  void TellWhetherArmed() {
    const std::optional<Error> shortcoming = arming_.Shortcoming();
    armed_ = !shortcoming;
    std::string state = "armed:";
    for (const Condition& condition : options_.when) state += fmt::format(" '{}'", condition.text);
    if (shortcoming) {
      state =
          fmt::format("not every trigger is live, but the manual one is: {}", shortcoming->message);
    }
    if (std::exchange(told_state_, state) != state) Notice(state);
  }

  void Notice(std::string text) {
    const std::lock_guard lock(mutex_);
    notices_.push_back(std::move(text));
  }

  const CaptureSpec spec_;
  const FlightOptions options_;
  const std::shared_ptr<FileOpener> files_;
  ImageStore images_;
  TaskTable tasks_;
  Arming arming_;
  Window window_;
  std::optional<SnapshotFolder> folder_;
  std::unique_ptr<Source> source_;
  std::optional<Tripwire> tripwire_;

  std::deque<Waiting> waiting_;
  std::vector<TriggerHit> new_callers_;
  Bytes passed_on_;
  std::shared_ptr<const Session> told_session_;
  std::string told_state_;
  std::string last_failure_;
  bool ended_ = false;
  std::atomic<bool> armed_ = false;

  std::mutex mutex_;
  std::vector<std::string> notices_;
};

}  // namespace

Result<std::unique_ptr<FlightRecorder>> FlightRecorder::Open(const CaptureSpec& spec,
                                                             const FlightOptions& options,
                                                             KernelSourceOptions kernel,
                                                             std::shared_ptr<FileOpener> files,
                                                             std::optional<uid_t> member) {
  AUXREEL_ASSIGN(CaptureSpec recorded, FlightSpec(spec, options, kernel));
  auto recorder =
      std::make_unique<Recorder>(std::move(recorded), options, kernel, std::move(files), member);
  AUXREEL_TRY(recorder->Start(std::move(kernel)));
  return recorder;
}

}  // namespace auxreel

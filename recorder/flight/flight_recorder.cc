#include "recorder/flight/flight_recorder.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/escape.h"
#include "decoder/archive/code_embedder.h"
#include "decoder/archive/inline_tables.h"
#include "decoder/program/image_store.h"
#include "kernel-iface/capture/watermarks.h"
#include "proto/perfdata/writer.h"
#include "recorder/flight/record_history.h"
#include "recorder/flight/snapshot_coverage.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr nanoseconds kDefaultWindow = 500ms;
constexpr nanoseconds kLongestCall = 10s;  // Beyond its threshold, that a snapshot can hold whole.
constexpr std::size_t kMaxWindowBytes = std::size_t{32} << 20;

nanoseconds WindowOf(const FlightOptions& options) {
  return options.window.value_or(kDefaultWindow);
}

class Recorder final : public FlightRecorder {
 public:
  Recorder(FlightOptions options, std::size_t max_bytes, std::shared_ptr<FileOpener> files)
      : options_(std::move(options)),
        files_(std::move(files)),
        images_(*files_),
        tasks_(images_),
        programs_(MakeProgramReader(tasks_)),
        history_(tasks_, std::min(max_bytes, kMaxWindowBytes)) {}

  void Connect(TriggerFeed& triggers, std::function<void(Batch)> next) override {
    triggers_ = &triggers;
    next_ = std::move(next);
  }

  ProgramReader& programs() override { return *programs_; }

  Result<> OnBatch(Batch batch, const SourceStatus& /*source*/) override {
    Take(std::move(batch));
    do {
      Batch out = OldestIsReady() ? TakeSnapshot() : Batch();
      if (!ended_) history_.DropBefore(KeptSince(), passed_on_);
      out.records = std::exchange(passed_on_, {});
      if (told_session_ != history_.session()) out.session = told_session_ = history_.session();
      out.records_until = out.trace_until = history_.passed_until();
      next_(std::move(out));
    } while (OldestIsReady());
    return {};
  }

  // The source's last batch has completed every window, unless the run was cut short.
  Result<> Finish(const Result<>& /*outcome*/, const SourceStatus& /*source*/) override {
    return {};
  }

  std::vector<std::string> TakeNotices() override { return std::exchange(notices_, {}); }

 private:
  // A trigger, on the records' clock, until all of its window has arrived.
  struct Waiting : FiredTrigger {
    PerfTime end;
    std::optional<std::vector<AuxChunk>> trace;
  };

  void Take(Batch batch) {
    ended_ = batch.records_until == kEndOfTime;
    const bool copied = batch.snapshot;
    std::vector<AuxChunk> trace = std::exchange(batch.trace, {});
    history_.Add(std::move(batch), passed_on_);
    Collect();
    if (copied) {
      last_copy_ = std::move(trace);
      last_copy_time_ = history_.complete_until();
    } else if (!ended_ && Before(history_.complete_until(), 1s) > last_copy_time_) {
      last_copy_.clear();
    }
    if (copied || ended_) HandOut(last_copy_);
  }

  // Whether the source has overwrite rings, and so snapshots have trace.
  [[nodiscard]] bool traced() const {
    const auto& pt = history_.session()->pt;
    return pt && pt->snapshot;
  }

  void Collect() {
    for (FiredTrigger& fired : triggers_->TakeFired()) {
      Trigger& trigger = fired.trigger;
      const std::uint64_t offset = ClockOffset(*history_.session());
      trigger.time.ns += offset;
      if (trigger.start != PerfTime()) trigger.start.ns += offset;
      const PerfTime end{trigger.time.ns + trigger.freeze_ns};
      Waiting& waiting = waiting_.emplace_back(std::move(fired), end);
      if (!traced()) waiting.trace.emplace();
    }
  }

  // A copy of the rings serves the triggers from before it was made. One that is empty bears no
  // time, but copies come in the order of their freezes.
  void HandOut(const std::vector<AuxChunk>& trace) {
    const auto oldest =
        std::ranges::find_if(waiting_, [](const Waiting& any) { return !any.trace; });
    if (oldest == waiting_.end()) return;
    const Tsc copied = trace.empty() ? oldest->freeze_began
                                     : std::ranges::max(trace, {}, &AuxChunk::reference).reference;
    const auto& time = history_.session()->pt->time;
    for (Waiting& waiting : waiting_) {
      if (waiting.trace || (copied < waiting.freeze_began && !ended_)) continue;
      waiting.trace = trace;
      if (time) waiting.end = std::max(waiting.end, time->ToPerfTime(copied));
    }
  }

  // If the queue had no room for its trace, a trigger goes without in the end.
  [[nodiscard]] bool OldestIsReady() const {
    if (waiting_.empty()) return false;
    const Waiting& oldest = waiting_.front();
    return Before(history_.complete_until(), oldest.trace ? 0s : 1s) >= oldest.end;
  }

  [[nodiscard]] PerfTime WantedStart(const Trigger& trigger) const {
    const PerfTime start = Before(trigger.time, WindowOf(options_));
    if (trigger.start == PerfTime()) return start;
    return std::min(start, Before(trigger.start, options_.LongestThreshold()));
  }

  [[nodiscard]] PerfTime KeptSince() const {
    PerfTime start = Before(history_.complete_until(), HistoryLength(options_));
    for (const Waiting& waiting : waiting_) start = std::min(start, WantedStart(waiting.trigger));
    return start;
  }

  // The hole that a freeze leaves in the trace is the next snapshot's.
  [[nodiscard]] PerfTime GapsUntil(const Waiting& waiting) const {
    const auto& pt = history_.session()->pt;
    return pt && pt->time ? pt->time->ToPerfTime(waiting.freeze_began) : waiting.trigger.time;
  }

  // Writes the oldest snapshot, and returns what subscribers get of it beside the records.
  Batch TakeSnapshot() {
    Waiting waiting = std::move(waiting_.front());
    waiting_.pop_front();
    const PerfTime wanted = WantedStart(waiting.trigger);
    SnapshotExtent extent{std::max(wanted, history_.start()), waiting.end};
    Batch out{.trace = std::move(waiting.trace).value_or(std::vector<AuxChunk>()),
              .snapshot = traced(),
              .trigger = waiting.trigger};
    std::erase_if(out.trace, [&](const AuxChunk& chunk) {
      return chunk.cpu >= 0 && history_.IsIdleSince(chunk.cpu, extent.start);
    });
    extent.trace_starts = TrimTrace(out.trace, *history_.session(), extent.start);

    Batch snapshot = out;
    snapshot.session = history_.session();
    snapshot.records = history_.Snapshot(extent, passed_on_);
    snapshot.gaps =
        history_.Gaps(std::min(wanted, extent.Earliest()), GapsUntil(waiting), out.gaps);
    // A recording that is younger than the window lacks nothing, unless the slow call is older.
    const bool cut_short =
        waiting.trigger.start != PerfTime() && waiting.trigger.start < extent.start;
    const auto coverage = SnapshotCoverage::Of(
        snapshot, wanted, cut_short ? extent.start : history_.overflowed_until());
    coverage.MarkIn(snapshot);
    coverage.MarkIn(out);
    if (Trigger& sent = *out.trigger; sent.start != PerfTime() && !traced()) {
      const PerfTime since = std::clamp(history_.skipped_until(), sent.start, sent.time);
      sent.missing_ns = std::max(sent.missing_ns, since.ns - sent.start.ns);
    }

    const Result<std::string> place = triggers_->Keep(WriteFile(snapshot), coverage.incomplete());
    if (place) {
      Notice(fmt::format("{}: {}", *place, TerminalText(coverage.Describe(*snapshot.trigger))));
    } else if (std::exchange(last_failure_, place.error().message) != place.error().message) {
      Notice("a snapshot is lost: " + place.error().message);
    }
    return out;
  }

  Result<> WriteFile(const Batch& snapshot) {
    AUXREEL_ASSIGN(UniqueFd file, triggers_->NewFile());
    if (!file) return {};
    // Copies of the stack are most of a sampled snapshot, and much alike.
    const auto writer = PerfDataWriter::ToFile(std::move(file), "a snapshot in " + options_.folder,
                                               {.zstd_level = traced() ? 0 : 1});
    AUXREEL_TRY(writer->SetSession(*snapshot.session));
    AUXREEL_TRY(writer->WriteAttachment(OwnKind::kTrigger, EncodeTrigger(*snapshot.trigger)));
    AUXREEL_TRY(writer->WriteBatch(snapshot));
    CodeEmbedder code(images_, *writer, true, inline_tables_);
    AUXREEL_TRY(code.OnBatch(snapshot));
    AUXREEL_TRY(code.Finish());
    // What one snapshot lacks, the next is likely to.
    std::vector<std::string> lacking = code.TakeNotices();
    for (const std::string& notice : lacking) {
      if (std::ranges::count(told_lacking_, notice) == 0) Notice(notice);
    }
    told_lacking_ = std::move(lacking);
    for (std::string& notice : images_.TakeNotices()) Notice(std::move(notice));
    LossLedger ledger;
    CountUndecoded(snapshot, *snapshot.session, ledger);
    return writer->Finish(ledger);
  }

  void Notice(std::string text) { notices_.push_back(std::move(text)); }

  const FlightOptions options_;
  const std::shared_ptr<FileOpener> files_;
  ImageStore images_;
  // Records wait while a snapshot is written, so the first one may not read DWARF for seconds.
  const std::shared_ptr<InlineTables> inline_tables_ =
      std::make_shared<InlineTables>(images_, 64 << 20);
  TaskTable tasks_;
  const std::unique_ptr<ProgramReader> programs_;
  RecordHistory history_;

  TriggerFeed* triggers_ = nullptr;
  std::function<void(Batch)> next_;

  std::deque<Waiting> waiting_;

  // The copy that ends a recording also serves triggers that are heard of only after it.
  std::vector<AuxChunk> last_copy_;
  PerfTime last_copy_time_;

  Bytes passed_on_;
  std::shared_ptr<const Session> told_session_;
  std::string last_failure_;
  std::vector<std::string> told_lacking_;
  bool ended_ = false;
  std::vector<std::string> notices_;
};

}  // namespace

nanoseconds HistoryLength(const FlightOptions& options) {
  return std::max(WindowOf(options), kLongestCall) + 2 * options.LongestThreshold();
}

std::uint64_t ClockOffset(const Session& session) {
  if (!session.pt || !session.pt->time) return 0;
  // The closest of a few readings, since we may be preempted between the two clocks.
  std::pair<std::uint64_t, std::uint64_t> best{UINT64_MAX, 0};
  for (int reading = 0; reading < 3; ++reading) {
    const PerfTime before = MonotonicNow();
    const PerfTime time = session.pt->time->ToPerfTime({__builtin_ia32_rdtsc()});
    best = std::min(best, {MonotonicNow().ns - before.ns, time.ns - before.ns});
  }
  return best.second;
}

std::unique_ptr<FlightRecorder> FlightRecorder::Make(const FlightOptions& options,
                                                     std::size_t max_bytes,
                                                     std::shared_ptr<FileOpener> files) {
  return std::make_unique<Recorder>(options, max_bytes, std::move(files));
}

}  // namespace auxreel

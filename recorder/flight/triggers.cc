#include "recorder/flight/triggers.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "recorder/flight/flight_recorder.h"

namespace auxreel {
namespace {

constexpr unsigned kDefaultKeep = 100;

// Nobody waits for the records, so they are fetched seldom.
constexpr std::chrono::milliseconds kFlightSweepInterval{50};

bool BearsOnProbes(Record record) {
  const std::uint32_t type = record.type();
  return type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2 || type == PERF_RECORD_FORK ||
         type == PERF_RECORD_EXIT;
}

}  // namespace

Triggers::Triggers(CaptureSpec spec, FlightOptions options, const KernelSourceOptions& kernel,
                   FileOpener& files, ProgramReader& programs)
    : spec_(std::move(spec)),
      options_(std::move(options)),
      probes_(options_.when, spec_, kernel, files, programs) {}

Triggers::~Triggers() {
  for (const TriggerListener::Fired& fired : unanswered_) fired.Abandon();
}

Result<std::unique_ptr<Triggers>> Triggers::Make(const CaptureSpec& spec,
                                                 const FlightOptions& options,
                                                 KernelSourceOptions& kernel, FileOpener& files,
                                                 ProgramReader& programs) {
  std::unique_ptr<Triggers> made(new Triggers(spec, options, kernel, files, programs));
  if (!options.folder.empty()) {
    AUXREEL_ASSIGN(made->folder_,
                   SnapshotFolder::Open(options.folder, options.keep.value_or(kDefaultKeep),
                                        options.max_disk.value_or(kDefaultSnapshotDisk)));
  }
  kernel.before_exec = [&self = *made](std::int32_t pid) -> Result<> {
    AUXREEL_TRY(self.probes_.AddCommand(pid));
    return self.CheckAllTimed();
  };
  kernel.busy_sweep_interval = kFlightSweepInterval;
  kernel.snapshot_reach = HistoryLength(options);
  return made;
}

Result<> Triggers::Arm(Source& source, const Batch& first) {
  listener_.emplace(
      options_, spec_.pids.empty() ? spec_.tids : std::vector<std::int32_t>(), probes_.probes(),
      spec_.snapshot ? TriggerListener::kMaxWaiting : TriggerListener::kMaxWaitingWithoutTrace,
      [&source] { source.Snapshot(); });
  Follow(first);
  AUXREEL_TRY(probes_.Begin());
  AUXREEL_TRY(CheckAllTimed());
  if (!spec_.snapshot && !options_.TimesEveryCall()) {
    notices_.emplace_back("without Intel PT, snapshots hold samples and not exact calls");
  }
  EndSweep();
  return {};
}

void Triggers::Follow(const Batch& batch) {
  if (batch.records_until == kEndOfTime) listener_->Stop();
  if (batch.session) session_ = batch.session;
  for (const Record record : Records(batch.records)) {
    if (!BearsOnProbes(record)) continue;
    unsorted_.push_back({session_->events.SampleIdOf(record).value_or(SampleId()).time,
                         Bytes(record.bytes().begin(), record.bytes().end())});
  }
  complete_until_ = std::max(complete_until_, batch.records_until);
  std::ranges::stable_sort(unsorted_, {}, &Unsorted::time);
  // Records without a time tell what was there at the start.
  const auto sorted = std::ranges::lower_bound(unsorted_, std::max(complete_until_, PerfTime{1}),
                                               {}, &Unsorted::time);
  for (const Unsorted& each : std::span(unsorted_.begin(), sorted)) {
    const auto sideband = session_->events.SidebandOf(Record(each.record.data()));
    if (sideband) probes_.Follow(*sideband);
  }
  unsorted_.erase(unsorted_.begin(), sorted);
}

void Triggers::EndSweep() {
  probes_.EndSweep(CallersWithKnownMaps());
  for (std::string& notice : probes_.TakeNotices()) NoteDoubt(std::move(notice));
  TellWhetherArmed();
}

std::vector<TriggerHit> Triggers::CallersWithKnownMaps() {
  for (const TriggerHit& hit : listener_->TakeNewCallers()) new_callers_.push_back(hit);
  if (new_callers_.empty()) return {};
  const std::uint64_t offset = ClockOffset(*session_);
  const auto known = std::ranges::partition(
      new_callers_, [&](const TriggerHit& hit) { return hit.time + offset >= complete_until_.ns; });
  std::vector<TriggerHit> callers(known.begin(), known.end());
  new_callers_.erase(known.begin(), known.end());
  return callers;
}

void Triggers::TellWhetherArmed() {
  const std::optional<Error> shortcoming = probes_.Shortcoming();
  armed_ = !shortcoming;
  std::string state = "armed:";
  for (const Condition& condition : options_.when) state += fmt::format(" '{}'", condition.text);
  if (shortcoming) {
    state =
        fmt::format("{}: {}",
                    options_.TimesEveryCall() ? "not every call is timed"
                                              : "not every trigger is live, but the manual one is",
                    shortcoming->message);
  }
  if (std::exchange(told_state_, state) == state) return;
  shortcoming ? NoteDoubt(state) : notices_.push_back(state);
}

void Triggers::NoteDoubt(std::string notice) {
  constexpr std::size_t kMaxDoubts = 100;
  if (options_.TimesEveryCall() && doubts_.size() < kMaxDoubts) doubts_.push_back(notice);
  notices_.push_back(std::move(notice));
}

// A flight recorder is of use without its probes, and a histogram is not.
Result<> Triggers::CheckAllTimed() const {
  const std::optional<Error> shortcoming = probes_.Shortcoming();
  if (shortcoming && options_.TimesEveryCall()) return Failure(*shortcoming);
  return {};
}

TriggerStatus Triggers::Counts() const {
  TriggerStatus counts = listener_->Counts();
  counts.armed = armed_;
  return counts;
}

std::vector<FiredTrigger> Triggers::TakeFired() {
  std::vector<FiredTrigger> taken;
  for (TriggerListener::Fired& fired : listener_->TakeFired()) {
    taken.push_back({fired.trigger, fired.freeze_began});
    unanswered_.push_back(std::move(fired));
  }
  return taken;
}

Result<UniqueFd> Triggers::NewFile() {
  if (unanswered_.empty() || (!unanswered_.front().taker && !folder_)) return UniqueFd();
  AUXREEL_ASSIGN(file_, folder_ ? folder_->NewFile() : MakeMemoryFile());
  UniqueFd copy(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return FailErrno("cannot write a snapshot");
  return copy;
}

Result<std::string> Triggers::Keep(const Result<>& written, bool incomplete) {
  if (unanswered_.empty()) return Fail("no trigger has fired");
  const SnapshotTaker taker = std::move(unanswered_.front().taker);
  unanswered_.pop_front();
  Result<std::string> place = Store(written, taker);
  using enum TriggerListener::Outcome;
  listener_->Done(!place ? kFailed : incomplete ? kIncomplete : kWhole);
  return place;
}

Result<std::string> Triggers::Store(const Result<>& written, const SnapshotTaker& taker) {
  Result<UniqueFd> file = std::move(file_);
  if (!taker && !folder_) return "triggered";
  if (!*file) file = Fail("it was not written");
  if (!written) file = Failure(written.error());
  if (!taker) return file.and_then([&](const UniqueFd& whole) { return folder_->Keep(whole); });
  Result<std::string> place = file.map([](const UniqueFd&) { return std::string("sent"); });
  taker(std::move(file));
  return place;
}

}  // namespace auxreel

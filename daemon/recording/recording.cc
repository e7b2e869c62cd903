#include "daemon/recording/recording.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/units.h"
#include "daemon/access/emulation_user.h"
#include "daemon/subscribers/stream_end.h"
#include "recorder/flight/flight_recorder.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;

constexpr std::chrono::milliseconds kMeasureInterval{100};

// Beside its events and probes: its worker's socket, its source's own, the tasks that it holds, and
// files that are lent.
constexpr std::uint64_t kDescriptorsOfRecording = 32;

// A worker may log a hundred lines a second.
constexpr std::chrono::milliseconds kCostOfNotice{10};

// Address space, which costs nothing but under `ulimit -v`.
std::size_t RoomForQueues(std::uint64_t memory_limit) {
  rlimit space{};
  getrlimit(RLIMIT_AS, &space);
  return std::min({2 * std::min(memory_limit, 2048 * kMiB) + 256 * kMiB, space.rlim_cur / 8}) /
         kMiB * kMiB;
}

Confinement ConfinementOf(const RecordingConfig& config, std::uint64_t memory_limit) {
  // Caches and stacks are reserved long before they are used.
  const unsigned jobs = config.spec.decode.jobs.value_or(1);
  memory_limit = std::min(memory_limit, UINT64_MAX / 4);
  Confinement confinement{.data_bytes = 2 * memory_limit + (256 + 32 * jobs) * kMiB,
                          .threads = jobs > 1};
  if (config.replay.empty()) {
    const std::uint64_t disk =
        config.folder().empty() ? 0 : config.spec.flight.max_disk.value_or(kDefaultSnapshotDisk);
    confinement.file_bytes = 2 * std::clamp(disk, memory_limit, UINT64_MAX / 4);
  }
  return confinement;
}

}  // namespace

Recording::Recording(message::Id id, message::Start start, Facilities facilities, LiveAccess& live,
                     Thread& thread)
    : id_(id),
      config_(std::move(start.config)),
      account_(start.account),
      kind_(KindOf(config_)),
      facilities_(facilities),
      live_(live),
      thread_(thread),
      holding_(std::make_shared<Budget::Holding>(facilities.budget, account_)),
      clients_(account_),
      files_(config_, account_, live) {
  if (start.first) Subscribe(*start.first);
}

void Recording::Subscribe(const Subscription& subscription) {
  if (!ending_) clients_.Add(subscription);
}

void Recording::Stop(const Ending& ending) {
  if (!std::exchange(asked_to_stop_, true)) stopped_at_ = Clock::now();
  if (!stop_) stop_ = ending;
}

bool Recording::StoppedFor(Clock::duration time) const {
  return stop_ && Clock::now() > std::min(stopped_at_, deadline_) + time;
}

void Recording::Announce(const std::string& notice) {
  facilities_.server.Post({id_, message::Notice{notice}});
  notices_.push_back(notice);
}

Result<> Recording::StartWorker() {
  if (worker_) return {};
  Budget& budget = facilities_.budget;
  AUXREEL_ASSIGN(descriptors_, TakeFrom(budget.DescriptorsOf(account_), kDescriptorsOfRecording));
  AUXREEL_TRY(files_.OpenFolder());
  AUXREEL_ASSIGN(const UniqueFd doorbell, facilities_.launcher.NewDoorbell());
  const std::uint64_t limit = budget.MemoryLimit(account_);
  const WorkerProcess::Sizes sizes{RoomForQueues(limit), (account_.member() ? 4 : 64) * kMiB};
  AUXREEL_ASSIGN(worker_, WorkerProcess::Start(facilities_.launcher, sizes, *this));
  programs_.emplace(*worker_, live_.maps);
  call::Setup setup{config_, budget.RecordingShare(account_), limit, ConfinementOf(config_, limit)};
  AUXREEL_ASSIGN(Result<> confined, worker_->Call(std::move(setup), doorbell.get()));
  return confined;
}

Result<FileRange> Recording::LocateSymbol(const std::string& file, std::string_view symbol) {
  files_.set_locating(true);
  auto located = worker_->Call(call::LocateSymbol{file, std::string(symbol)});
  files_.set_locating(false);
  return located ? *located : Failure(located.error());
}

Result<> Recording::StartCommand() {
  CaptureSpec spec = config_.spec.capture;
  spec.duration.reset();
  AUXREEL_ASSIGN(Emulation emulation, StartEmulation(spec, config_.emulate_user));
  command_ = std::move(emulation.command);
  live_.files = MakeLiveFiles(std::move(emulation.user));
  return {};
}

template <typename Command>
Result<> Recording::Order(Command command, int file) {
  AUXREEL_ASSIGN(call::Outcome outcome, worker_->Call(std::move(command), file));
  tally_ = std::move(outcome.tally);
  SendCounts();
  return outcome.result;
}

Result<> Recording::Begin(const std::vector<std::string>& notices, TriggerFeed* triggers) {
  AUXREEL_TRY(StartWorker());
  files_.set_triggers(triggers_ = triggers);
  source_ = thread_.StatusOfSource();
  notices_ = notices;
  call::Begin begin{live_.files ? live_.files->kernel_copy() : nullptr, TakeNews(),
                    command_ ? command_->pid() : 0};
  AUXREEL_TRY(Order(std::move(begin), command_ ? command_->memory() : -1));
  if (const auto duration = config_.spec.capture.duration) deadline_ = Clock::now() + *duration;
  begun_ = true;
  facilities_.server.Post({id_, message::Begun{notices}});
  for (const std::string& notice : notices) facilities_.server.Post({id_, message::Notice{notice}});
  return {};
}

Result<> Recording::OnBatch(Batch batch, const SourceStatus& source) {
  const Clock::time_point start = Clock::now();
  thread_.ReadMail();  // Who subscribed while the source gathered this batch must get it.
  source_ = source;
  std::uint64_t trace_bytes = 0;
  for (const AuxChunk& chunk : batch.trace) trace_bytes += chunk.bytes.size();
  auto fired = triggers_ != nullptr ? triggers_->TakeFired() : std::vector<FiredTrigger>();
  AUXREEL_TRY(Order(call::Feed{std::move(batch), std::move(fired), TakeNews()}));
  if (tally_.decoding && triggers_ == nullptr) cost_.Note(trace_bytes, Clock::now() - start);
  return {};
}

Result<> Recording::Play() { return Order(call::Play{}); }

Result<Bytes> Recording::DescribeTasks() { return worker_->Call(call::DescribeTasks{}); }

Result<> Recording::Finish(const Result<>& outcome, const SourceStatus& source) {
  files_.set_triggers(triggers_ = nullptr);
  if (command_) std::exchange(command_, nullptr)->Stop();
  outcome_ = outcome;
  source_ = source;
  return {};
}

void Recording::Abort(const Error& error) {
  if (worker_) worker_->Kill(error);
  std::ignore = Finish(Failure(error), source_);
}

Ending Recording::End() {
  ending_ = true;
  const Result<>& outcome = *outcome_;
  const bool failed = !outcome && outcome.error().kind != ErrorKind::kClosedPipe;
  Ending ending = failed ? Ending::Of(outcome.error()) : stop_.value_or(Ending{});
  if (begun_) std::ignore = Order(call::End{ending, TakeNews()});
  if (worker_) {
    // Its death is the cause of whatever else has failed.
    if (const auto& death = worker_->death()) {
      ending = Ending::Of(*death);
      if (begun_) tally_.losses.Count(kLostWithWorker);
    }
    if (const std::string& words = worker_->last_words(); !words.empty()) {
      facilities_.server.Post({id_, message::Notice{"its worker wrote: " + words}});
    }
    std::ignore = MeasureMemory();
    worker_->Kill({});
  }
  std::ignore = holding_->SetMemory(memory_ = {.shared = memory_.shared, .queued = memory_.queued});
  SendCounts();
  clients_.End(config_.name, ending, tally_.losses);
  return ending;
}

call::News Recording::TakeNews() {
  const Budget& budget = facilities_.budget;
  load_ = ChooseLoad({.kind = kind_,
                      .member = account_.member(),
                      .stopping = stopping() || ending_,
                      .overdue = asked_to_stop_ && StoppedFor(budget.limits().worker_timeout),
                      .source = finished() ? source_ : thread_.StatusOfSource(),
                      .share = budget.RecordingShare(account_),
                      .cost = cost_,
                      .pressure = budget.PressureOn(account_)});
  return {clients_.TakeJoiners(tally_.losses), std::exchange(notices_, {}), load_, stopping()};
}

Result<> Recording::Oversee() {
  const Clock::time_point now = Clock::now();
  if (now >= deadline_ && !stop_) stop_.emplace();
  thread_.ReadMail();
  if (command_ && stop_) {
    command_->Stop();
    command_->Check();
  }
  ChargeCpu();
  if (now < measured_at_ + kMeasureInterval) return {};
  AUXREEL_TRY(MeasureMemory());
  SendCounts();
  const auto limit = 2 * facilities_.budget.limits().worker_timeout;
  if (!asked_to_stop_ || now < stopped_at_ + limit) return {};
  return Fail("it did not come to its end within {} of being stopped, so its worker was killed.",
              FormatDuration(limit));
}

// Somebody waits: for its end, or for the thread that it shares.
Recording::Clock::duration Recording::Patience() const {
  return facilities_.budget.limits().worker_timeout /
         (asked_to_stop_ || thread_.IsShared() ? 4 : 1);
}

// Shedding is all that an operator's recording can do about its debt, so it adds none.
void Recording::ChargeCpu() {
  const std::chrono::nanoseconds before = cpu_charged_;
  cpu_charged_ = std::max(before, worker_->CpuTime());
  if (account_.member() ||
      (begun_ && !load_.shed_trace && (tally_.decoding || kind_ == SourceKind::kReplay))) {
    facilities_.budget.ChargeCpu(account_, cpu_charged_ - before);
  }
}

Result<> Recording::MeasureMemory() {
  measured_at_ = Clock::now();
  const auto resident = worker_->MeasureMemory();
  if (!resident) return {};
  memory_ = {.worker = resident->own + files_.MeasureMemory(),
             .shared = resident->shared,
             .source = WaitingBytes(thread_.StatusOfSource()),
             .queued = std::min(tally_.queued_bytes, resident->shared)};
  return holding_->SetMemory(memory_);
}

void Recording::Serve(call::Request& request) {
  const auto serve = [this]<typename Request>(Request& each) {
    if constexpr (std::is_same_v<Request, call::FileRequest>) {
      std::visit([this](const auto& file) { worker_->Reply(files_.Serve(file)); }, each);
    } else if constexpr (!std::is_same_v<Request, call::Done>) {
      worker_->Reply(Answer(each));
    }
  };
  std::visit(serve, request);
}

Result<> Recording::Answer(const call::Alive& /*alive*/) { return {}; }

call::News Recording::Answer(call::Report& report) {
  tally_ = std::move(report.tally);
  SendCounts();
  return TakeNews();
}

Result<> Recording::Answer(const call::Notice& notice) {
  if (notice_limit_.InDebt()) return {};
  notice_limit_.Charge(kCostOfNotice, 1);
  facilities_.server.Post(
      {id_, message::Notice{notice.text.substr(0, kMaxWorkerText), notice.error}});
  return {};
}

Result<> Recording::Answer(const call::FollowQueue& follow) {
  const std::shared_ptr<SharedSegment>& segment = worker_->segment();
  auto owner = std::make_shared<
      const std::pair<std::shared_ptr<SharedSegment>, std::shared_ptr<Budget::Holding>>>(segment,
                                                                                         holding_);
  clients_.Follow(follow.client,
                  QueueReader::Open(segment->queues(), std::move(owner), follow.offset));
  return {};
}

std::optional<int> Recording::Answer(const call::CheckCommand& /*check*/) {
  return command_ ? command_->Check() : 0;
}

void Recording::SendCounts() {
  const bool has_worker = worker_ && !worker_->death();
  message::Counts counts{
      .stopping = stopping(),
      .emulated = tally_.emulated,
      .worker = has_worker ? worker_->pid() : 0,
      .memory = has_worker ? memory_.total() : 0,
      .drain = kind_ == SourceKind::kKernel ? source_.bytes : tally_.drain,
      .deliver = tally_.deliver,
      .files = tally_.files,
      .profiles = tally_.profiles,
      .losses = tally_.losses,
      .triggers = triggers_ != nullptr ? thread_.StatusOfSource().triggers : source_.triggers,
      .subscribers = clients_.OwnOnly(tally_.subscribers),
      .problem = tally_.problem.substr(0, kMaxWorkerText)};
  facilities_.server.Update({id_, std::move(counts)}, [this](const message::ToServer& unread) {
    return unread.id == id_ && std::holds_alternative<message::Counts>(unread.body);
  });
}

}  // namespace auxreel

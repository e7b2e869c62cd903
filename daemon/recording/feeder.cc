#include "daemon/recording/feeder.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>

namespace auxreel {
namespace {

// A recording that leaves a source to others stays until quiet trace has been flushed.
constexpr std::chrono::milliseconds kLeavingGrace{300};

constexpr std::size_t kMaxNotices = 16;

}  // namespace

Feeder::Feeder(Plan plan, std::shared_ptr<Recording> first)
    : plan_(std::move(plan)), recordings_{std::move(first)}, thread_([this] { Run(); }) {}

Feeder::~Feeder() {
  for (const auto& recording : recordings()) Stop(*recording, {});
  thread_.join();
}

bool Feeder::Add(std::shared_ptr<Recording> recording) {
  const std::lock_guard lock(mutex_);
  if (!ending_) recordings_.push_back(std::move(recording));
  return !ending_;
}

void Feeder::Stop(Recording& recording, Ending ending) {
  recording.AskToStop(std::move(ending));
  StopSourceIfUnwanted();
}

bool Feeder::Snapshot(SnapshotTaker taker) {
  const std::lock_guard lock(mutex_);
  auto* recorder = dynamic_cast<FlightRecorder*>(source_);
  if (recorder != nullptr) recorder->SnapshotFor(std::move(taker));
  return recorder != nullptr;
}

SourceStatus Feeder::StatusOfSource() const {
  const std::lock_guard lock(mutex_);
  return source_ != nullptr ? source_->Status() : SourceStatus();
}

void Feeder::StopSourceIfUnwanted() {
  const std::lock_guard lock(mutex_);
  const auto stopping = [](const auto& recording) {
    return recording->stop_asked_at().has_value();
  };
  if (!std::ranges::all_of(recordings_, stopping)) return;
  ending_ = true;
  if (source_ != nullptr) std::exchange(source_, nullptr)->Stop();
}

std::vector<std::shared_ptr<Recording>> Feeder::recordings() const {
  const std::lock_guard lock(mutex_);
  return recordings_;
}

bool Feeder::ending() const {
  const std::lock_guard lock(mutex_);
  return ending_;
}

bool Feeder::IsOver() const {
  return over_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Feeder::Run() {
  pthread_setname_np(pthread_self(), "auxreel-decode");
  for (const auto& earlier : plan_.after) earlier.wait();
  Result<> result;
  {
    auto input = plan_.open();
    result = input ? Pump(*input) : Failure(input.error());
    const std::lock_guard lock(mutex_);
    ending_ = true;
    source_ = nullptr;
  }
  for (const auto& recording : recordings()) End(recording, result);
  malloc_trim(0);  // What they freed lies between other recordings' memory, and would stay ours.
  finished_.set_value();
  plan_.changed();
}

Result<> Feeder::Pump(Input& input) {
  {
    const std::lock_guard lock(mutex_);
    source_ = input.source.get();
  }
  while (true) {
    for (const std::string& notice : input.source->TakeNotices()) {
      if (notices_.size() < kMaxNotices) notices_.push_back(notice);
      for (const auto& recording : begun_) recording->Announce(notice);
    }
    BeginNewcomers(input);
    StopSourceIfUnwanted();
    if (begun_.empty() && ending()) return {};
    AUXREEL_ASSIGN(std::optional<Batch> batch, input.source->Next());
    if (!batch) return {};
    catch_up_.Note(*batch);
    FeedAll(*std::move(batch), input.source->Status());
  }
}

void Feeder::BeginNewcomers(Input& input) {
  for (const auto& recording : recordings()) {
    if (std::ranges::count(begun_, recording) > 0) continue;
    Result<> begun = recording->Begin(input.files, notices_, [this] { return StatusOfSource(); });
    if (begun && !catch_up_.empty()) {
      begun = begun_.empty() ? Fail("the source that it was to share has ended. Try again.")
                             : recording->Feed(catch_up_.Summarize(begun_[0]->tasks()), {});
    }
    if (begun) {
      begun_.push_back(recording);
      plan_.changed();
    } else {
      End(recording, begun);
    }
  }
}

void Feeder::FeedAll(Batch batch, const SourceStatus& status) {
  const auto feed = [&](const std::shared_ptr<Recording>& recording, Batch copy) {
    const Result<> fed = recording->Feed(std::move(copy), status);
    const auto asked = recording->stop_asked_at();
    if (asked) StopSourceIfUnwanted();
    if (!fed || (asked && !ending() && Recording::Clock::now() > *asked + kLeavingGrace)) {
      End(recording, fed);
    }
  };
  const auto fed = begun_;
  for (std::size_t i = 0; i + 1 < fed.size(); ++i) feed(fed[i], batch);
  if (!fed.empty()) feed(fed.back(), std::move(batch));
}

void Feeder::End(const std::shared_ptr<Recording>& recording, const Result<>& result) {
  recording->End(result);
  std::erase(begun_, recording);
  {
    const std::lock_guard lock(mutex_);
    std::erase(recordings_, recording);
  }
  plan_.changed();
}

}  // namespace auxreel

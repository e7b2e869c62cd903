#include "daemon/subscribers/subscriber_set.h"

#include <algorithm>

#include "recorder/options/idle_options.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kWaitStep{50};
constexpr std::size_t kMaxNotices = 32;  // That are kept for those who join later.

bool HasLeft(const Subscriber& subscriber) {
  return subscriber.outbox->abandoned() || (subscriber.outbox->asked_to_end() && !subscriber.owner);
}

}  // namespace

bool SubscriberSet::Join(const std::shared_ptr<Subscriber>& subscriber) {
  const std::lock_guard lock(mutex_);
  if (ended_) return false;
  everyone_.push_back(subscriber);
  joining_.push_back(subscriber);
  return true;
}

std::vector<std::shared_ptr<const Subscriber>> SubscriberSet::Subscribers() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const Subscriber>> present;
  for (const auto& subscriber : everyone_) {
    if (!subscriber->outbox->abandoned()) present.push_back(subscriber);
  }
  return present;
}

StageCounts SubscriberSet::counts() const {
  const std::uint64_t queued = queued_;
  const std::uint64_t lost = lost_;
  return {queued + lost, queued, lost};
}

void SubscriberSet::Count(std::uint64_t queued, std::uint64_t lost) {
  queued_ += queued;
  lost_ += lost;
}

void SubscriberSet::Announce(const std::string& notice) {
  if (notices_.size() < kMaxNotices) notices_.push_back(notice);
  for (const auto& channel : channels_) {
    for (const auto& member : channel->members()) {
      if (member->outbox->bytes() > 2 * budget_.limits().subscriber_buffer) continue;
      member->outbox->SendMessage(FrameHeader::Kind::kNotice, notice);
    }
  }
}

void SubscriberSet::Admit(const std::shared_ptr<Subscriber>& subscriber) {
  const StreamView& view = subscriber->view;
  if (const Result<> fits = CheckOutputFits(view.output, *session_); !fits) {
    return subscriber->outbox->ReplyAndClose(
        Refuse(Refusal::kInvalidParameter, "{}", fits.error().message));
  }
  Value events = Value::List();
  for (const EventInfo& event : session_->events) events.items.push_back(Value::Text(event.name));
  subscriber->outbox->Reply(Value::Object()
                                .Set("recording", Value::Text(recording_))
                                .Set("format", Value::Text(NameOf(view.output.format)))
                                .Set("compression", Value::Text(view.compress ? "zstd" : "none"))
                                .Set("emulated", Value::Bool(session_->emulated))
                                .Set("events", std::move(events))
                                .Set("notices", Value::Texts(notices_)));
  subscriber->before = stage_.totals();

  auto channel = std::ranges::find(channels_, view, &Channel::view);
  if (channel == channels_.end()) {
    Channel::Host& host = *this;
    channel = channels_.insert(
        channel, std::make_unique<Channel>(view, *session_, *stage_.programs, budget_, host));
  } else {
    std::ignore = (*channel)->sink().Flush();
  }
  (*channel)->Add(subscriber);
}

void SubscriberSet::Review() {
  if (session_ == nullptr) return;
  std::unique_lock lock(mutex_);
  const auto joined = std::exchange(joining_, {});
  lock.unlock();
  for (const auto& subscriber : joined) Admit(subscriber);

  for (const auto& channel : channels_) {
    channel->Remove(HasLeft, {}, stage_.totals());
    channel->Resume();
  }
  std::erase_if(channels_, [](const auto& channel) { return channel->members().empty(); });
  sinks_.clear();
  for (const auto& channel : channels_) sinks_.push_back(&channel->sink());
  if (stage_.also != nullptr) sinks_.push_back(stage_.also);

  lock.lock();
  std::erase_if(everyone_, [](const auto& subscriber) { return subscriber->outbox->closed(); });
}

void SubscriberSet::End(const Ending& ending) {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  for (EventSink* sink : sinks_) std::ignore = sink->Flush();
  Review();
  for (const auto& channel : channels_) {
    channel->Remove([](const Subscriber&) { return true; }, ending, stage_.totals());
  }
  sinks_.clear();
  channels_.clear();
  session_ = nullptr;

  const std::lock_guard lock(mutex_);
  for (const auto& subscriber : std::exchange(joining_, {})) {
    subscriber->outbox->ReplyAndClose(
        ending.outcome != Ending::Outcome::kDone
            ? Failure(ending.ToError())
            : Refuse(Refusal::kNotRunning, "'{}' ended before it had begun.", recording_));
  }
  everyone_.clear();
}

bool SubscriberSet::OthersAreWaiting(const Subscriber& subscriber) const {
  return std::ranges::any_of(Subscribers(), [&](const auto& other) {
    return other.get() != &subscriber && other->outbox->bytes() == 0;
  });
}

bool SubscriberSet::WaitForRoom(Subscriber& subscriber, std::size_t bytes) {
  const auto pressed = [&] { return hurry_ || stage_.leeway() != Backpressure::kAny; };
  if (stage_.leeway() == Backpressure::kNone) return false;
  if (subscriber.laggard && (pressed() || Subscribers().size() > 1)) return false;
  std::chrono::milliseconds held_others{0};
  while (!subscriber.outbox->WaitUntilAtMost(bytes, kWaitStep)) {
    std::ignore = stage_.pulse();
    if (stage_.leeway() == Backpressure::kNone) return false;
    if (pressed() || OthersAreWaiting(subscriber)) held_others += kWaitStep;
    if (held_others >= kPatience) {
      subscriber.laggard = true;
      return false;
    }
  }
  return true;
}

void SubscriberSet::OnSession(const Session& session) {
  const bool first = std::exchange(session_, &session) == nullptr;
  for (const auto& channel : channels_) channel->sink().OnSession(session);
  if (stage_.also != nullptr) stage_.also->OnSession(session);
  if (first) Review();
}

void SubscriberSet::OnSideband(const SidebandEvent& event) {
  for (EventSink* sink : sinks_) sink->OnSideband(event);
}

void SubscriberSet::OnSample(const SampleEvent& event) {
  now_ = event.sample.time;
  for (EventSink* sink : sinks_) sink->OnSample(event);
}

void SubscriberSet::OnBranches(const BranchRun& run) {
  if (!run.branches.empty()) now_ = run.branches.front().time;
  for (EventSink* sink : sinks_) sink->OnBranches(run);
}

void SubscriberSet::OnGap(const Gap& gap) {
  for (EventSink* sink : sinks_) sink->OnGap(gap);
}

void SubscriberSet::OnTrigger(const Trigger& trigger) {
  for (EventSink* sink : sinks_) sink->OnTrigger(trigger);
}

Result<> SubscriberSet::Flush() {
  for (EventSink* sink : sinks_) AUXREEL_TRY(sink->Flush());
  Review();
  return stage_.pulse();
}

}  // namespace auxreel

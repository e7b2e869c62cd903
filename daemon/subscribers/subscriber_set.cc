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

void SubscriberSet::Begin(Reader& reader, EventSink* also) {
  reader_ = &reader;
  also_ = also;
}

void SubscriberSet::Join(const Subscription& subscription) {
  if (ended_) return;
  everyone_.push_back(std::make_shared<Subscriber>(Subscriber{subscription}));
  joining_.push_back(everyone_.back());
}

std::size_t SubscriberSet::size() const {
  return std::ranges::count_if(everyone_,
                               [](const auto& each) { return !each->outbox->abandoned(); });
}

std::vector<SubscriberCounts> SubscriberSet::CountEach() const {
  std::vector<SubscriberCounts> counts;
  counts.reserve(everyone_.size());
  for (const auto& each : everyone_) {
    counts.push_back({each->outbox->client(), each->samples, each->lost});
  }
  return counts;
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
  subscriber->before = reader_->ledger();

  auto channel = std::ranges::find(channels_, view, &Channel::view);
  if (channel == channels_.end()) {
    Channel::Host& host = *this;
    channel = channels_.insert(channel,
                               std::make_unique<Channel>(view, *session_, *reader_, budget_, host));
  } else {
    std::ignore = (*channel)->sink().Flush();
  }
  (*channel)->Add(subscriber);
}

void SubscriberSet::Review() {
  if (session_ == nullptr) return;
  for (const auto& subscriber : std::exchange(joining_, {})) Admit(subscriber);

  for (const auto& channel : channels_) {
    channel->Remove(HasLeft, {}, reader_->ledger());
    channel->Resume();
  }
  std::erase_if(channels_, [](const auto& channel) { return channel->members().empty(); });
  sinks_.clear();
  for (const auto& channel : channels_) sinks_.push_back(&channel->sink());
  if (also_ != nullptr) sinks_.push_back(also_);
  std::erase_if(everyone_, [](const auto& subscriber) { return subscriber->outbox->closed(); });
}

void SubscriberSet::End(const Ending& ending) {
  ended_ = true;
  for (EventSink* sink : sinks_) std::ignore = sink->Flush();
  Review();
  for (const auto& channel : channels_) {
    channel->Remove([](const Subscriber&) { return true; }, ending, reader_->ledger());
  }
  sinks_.clear();
  channels_.clear();
  session_ = nullptr;

  for (const auto& subscriber : std::exchange(joining_, {})) {
    subscriber->outbox->ReplyAndClose(
        ending.outcome != Ending::Outcome::kDone
            ? Failure(ending.ToError())
            : Refuse(Refusal::kNotRunning, "'{}' ended before it had begun.", recording_));
  }
  everyone_.clear();
}

bool SubscriberSet::OthersAreWaiting(const Subscriber& subscriber) const {
  return std::ranges::any_of(everyone_, [&](const auto& other) {
    return other.get() != &subscriber && !other->outbox->abandoned() && other->outbox->bytes() == 0;
  });
}

bool SubscriberSet::WaitForRoom(Subscriber& subscriber, std::size_t bytes) {
  const auto pressed = [&] { return host_.AllowedBackpressure() != Backpressure::kAny; };
  if (host_.AllowedBackpressure() == Backpressure::kNone) return false;
  if (subscriber.laggard && (pressed() || size() > 1)) return false;
  std::chrono::milliseconds held_others{0};
  while (!subscriber.outbox->WaitUntilAtMost(bytes, kWaitStep)) {
    std::ignore = host_.Heartbeat();
    if (host_.AllowedBackpressure() == Backpressure::kNone) return false;
    if (pressed() || OthersAreWaiting(subscriber)) held_others += kWaitStep;
    if (held_others >= kMaxWait) {
      subscriber.laggard = true;
      return false;
    }
  }
  return true;
}

void SubscriberSet::OnSession(const Session& session) {
  const bool first = std::exchange(session_, &session) == nullptr;
  for (const auto& channel : channels_) channel->sink().OnSession(session);
  if (also_ != nullptr) also_->OnSession(session);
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
  return host_.Heartbeat();
}

}  // namespace auxreel

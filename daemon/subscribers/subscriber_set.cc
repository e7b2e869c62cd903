#include "daemon/subscribers/subscriber_set.h"

#include <algorithm>
#include <array>

#include "base/zstd_stream.h"
#include "recorder/options/ineffective_options.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kWaitStep{50};
constexpr std::size_t kMaxNotices = 32;  // That are kept for those who join later.

bool HasLeft(const Subscriber& subscriber) {
  return subscriber.outbox->abandoned() || (subscriber.outbox->asked_to_end() && !subscriber.owner);
}

// What the recording lost while the subscriber listened, and what the subscriber alone did.
LossLedger LossesOf(const Subscriber& subscriber, LossLedger now) {
  now = now.Since(subscriber.before);
  now.gaps[static_cast<std::size_t>(GapCause::kSlowClient)] += subscriber.overflows;
  now.dropped_samples += subscriber.lost;
  return now;
}

// The last frame.
Value Totals(const Subscriber& subscriber, const Ending& ending, const LossLedger& losses) {
  constexpr std::array<std::string_view, 3> kOutcomes{"done", "failed", "damaged"};
  Value gaps = Value::Object();
  for (std::size_t cause = 0; cause < losses.gaps.size(); ++cause) {
    gaps.Set(kGapCauseNames[cause], Value::Number(losses.gaps[cause]));
  }
  Value totals = Value::Object();
  totals.Set("outcome", Value::Text(kOutcomes[static_cast<std::size_t>(ending.outcome)]))
      .Set("reason", Value::Text(ending.reason))
      .Set("samples", Value::Number(subscriber.samples))
      .Set("lost_samples", Value::Number(subscriber.lost))
      .Set("gaps", std::move(gaps))
      .Set("trace_bytes", Value::Number(losses.trace_bytes));
  for (const auto& [key, member] : kLossCounts) totals.Set(key, Value::Number(losses.*member));
  return totals;
}

}  // namespace

// One StreamSpec of the recording, encoded once for all its subscribers.
struct SubscriberSet::Channel final : ByteSink {
  Channel(SubscriberSet& owner, StreamSpec wanted) : set(owner), stream(std::move(wanted)) {
    Reader& reader = *set.reader_;
    encoder = MakeEncoder(stream.output, reader.tasks(), reader.symbols(), *this);
    if (!stream.filter.empty()) {
      filter = MakeFilter(stream.filter, reader.tasks(), reader.symbols(), *encoder);
    }
    // The start of the stream goes to nobody: each subscriber gets it as its preamble.
    sink().OnSession(*set.session_);
    std::ignore = sink().Flush();
  }

  [[nodiscard]] EventSink& sink() const { return filter ? *filter : *encoder; }

  [[nodiscard]] SharedBytes Pack(Bytes bytes) const {
    return set.budget_.Share(stream.compress && !bytes.empty() ? CompressFrame(bytes)
                                                               : std::move(bytes));
  }

  Result<> Write(ByteSpan bytes) override {
    if (subscribers.empty()) return {};
    const EncodedChunk chunk = encoder->chunk();
    const std::size_t room = set.budget_.SubscriberRoom();
    const SharedBytes buffer = set.budget_.Share(
        stream.compress ? CompressFrame(bytes) : Bytes(bytes.begin(), bytes.end()));
    for (const auto& subscriber : subscribers) {
      if (subscriber->outbox->abandoned()) continue;
      if (chunk.essential || set.HasRoom(*subscriber, room)) {
        subscriber->outbox->Send(buffer);
        subscriber->samples += chunk.samples;
        subscriber->gaps += chunk.gaps;
        set.queued_ += chunk.samples;
      } else {
        subscriber->lost += chunk.samples;
        subscriber->unreported += chunk.samples;
        set.lost_ += chunk.samples;
      }
    }
    Resume();
    return {};
  }

  void ReportLoss(Subscriber& subscriber) const {
    ++subscriber.gaps;
    ++subscriber.overflows;
    subscriber.behind = false;
    subscriber.outbox->Send(
        Pack(encoder->EncodeGap({.cause = GapCause::kSlowClient,
                                 .time = set.now_,
                                 .count = std::exchange(subscriber.unreported, 0)})));
  }

  // Lets those who have caught up go on, also when no further chunk is coming.
  void Resume() const {
    SharedBytes task_state;
    for (const auto& subscriber : subscribers) {
      if (!subscriber->behind || subscriber->outbox->bytes() > set.budget_.SubscriberRoom() / 2)
        continue;
      ReportLoss(*subscriber);
      if (!task_state) task_state = Pack(encoder->TaskState());
      subscriber->outbox->Send(task_state);
    }
  }

  // Sends the end marker to those that `leaves` picks, and forgets them. Call it after a flush.
  void Remove(bool (*leaves)(const Subscriber&), const Ending& ending) {
    std::erase_if(subscribers, [&](const std::shared_ptr<Subscriber>& subscriber) {
      if (!leaves(*subscriber)) return false;
      if (subscriber->behind) ReportLoss(*subscriber);
      Outbox& outbox = *subscriber->outbox;
      const LossLedger losses = LossesOf(*subscriber, set.reader_->ledger());
      outbox.Send(
          Pack(encoder->EncodeEnd(subscriber->samples, subscriber->gaps, ending.reason, losses)));
      outbox.SendMessage(FrameHeader::Kind::kEnd, ToJson(Totals(*subscriber, ending, losses)));
      outbox.Close();
      return true;
    });
  }

  SubscriberSet& set;
  const StreamSpec stream;
  std::vector<std::shared_ptr<Subscriber>> subscribers;
  std::unique_ptr<Encoder> encoder;
  std::unique_ptr<EventSink> filter;
};

SubscriberSet::SubscriberSet(std::string recording, Budget& budget, Producer& producer)
    : recording_(std::move(recording)), budget_(budget), producer_(producer) {}

SubscriberSet::~SubscriberSet() = default;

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

void SubscriberSet::Announce(const std::string& notice) {
  if (notices_.size() < kMaxNotices) notices_.push_back(notice);
  for (const auto& channel : channels_) {
    for (const auto& subscriber : channel->subscribers) {
      if (subscriber->outbox->bytes() > 2 * budget_.limits().subscriber_buffer) continue;
      subscriber->outbox->SendMessage(FrameHeader::Kind::kNotice, notice);
    }
  }
}

void SubscriberSet::Admit(const std::shared_ptr<Subscriber>& subscriber) {
  const StreamSpec& stream = subscriber->stream;
  if (const Result<> fits = CheckOutputFits(stream.output, *session_); !fits) {
    return subscriber->outbox->ReplyAndClose(
        Refuse(Refusal::kInvalidParameter, "{}", fits.error().message));
  }
  Value events = Value::List();
  for (const EventInfo& event : session_->events) events.items.push_back(Value::Text(event.name));
  subscriber->outbox->Reply(Value::Object()
                                .Set("recording", Value::Text(recording_))
                                .Set("format", Value::Text(NameOf(stream.output.format)))
                                .Set("compression", Value::Text(stream.compress ? "zstd" : "none"))
                                .Set("emulated", Value::Bool(session_->emulated))
                                .Set("events", std::move(events))
                                .Set("notices", Value::Texts(notices_)));
  subscriber->before = reader_->ledger();

  auto channel = std::ranges::find(channels_, stream, &Channel::stream);
  if (channel == channels_.end()) {
    channel = channels_.insert(channel, std::make_unique<Channel>(*this, stream));
  } else {
    std::ignore = (*channel)->sink().Flush();
  }
  subscriber->outbox->Send((*channel)->Pack((*channel)->encoder->Preamble()));
  (*channel)->subscribers.push_back(subscriber);
}

void SubscriberSet::Review() {
  if (session_ == nullptr) return;
  for (const auto& subscriber : std::exchange(joining_, {})) Admit(subscriber);

  for (const auto& channel : channels_) {
    channel->Remove(HasLeft, {});
    channel->Resume();
  }
  std::erase_if(channels_, [](const auto& channel) { return channel->subscribers.empty(); });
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
    channel->Remove([](const Subscriber&) { return true; }, ending);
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

bool SubscriberSet::HasRoom(Subscriber& subscriber, std::size_t room) {
  if (subscriber.behind) return false;
  subscriber.behind = subscriber.outbox->bytes() > room && !WaitForRoom(subscriber, room / 2);
  return !subscriber.behind;
}

bool SubscriberSet::WaitForRoom(Subscriber& subscriber, std::size_t bytes) {
  const auto pressed = [&] { return producer_.AllowedBackpressure() != Backpressure::kAny; };
  if (producer_.AllowedBackpressure() == Backpressure::kNone) return false;
  if (subscriber.laggard && (pressed() || size() > 1)) return false;
  std::chrono::milliseconds held_others{0};
  while (!subscriber.outbox->WaitUntilAtMost(bytes, kWaitStep)) {
    std::ignore = producer_.Heartbeat();
    if (producer_.AllowedBackpressure() == Backpressure::kNone) return false;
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
  return producer_.Heartbeat();
}

}  // namespace auxreel

#include "daemon/subscribers/subscriber_set.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/zstd_stream.h"
#include "daemon/subscribers/stream_end.h"
#include "decoder/output/profiles/profile_encoder.h"
#include "recorder/options/ineffective_options.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kWaitStep{50};
constexpr std::size_t kMaxKeptNotices = 32;       // For those who join later.
constexpr std::size_t kRoomForNotices = 1 << 20;  // Beyond what a full queue holds.

// Of a recording's time: what a guest may take by joining, and by encoding while it is strained.
constexpr double kJoiningShare = 0.1;
constexpr double kEncodingShare = 0.25;

// Past costs fade to a third in this much work.
constexpr double kCostMemorySeconds = 2;

}  // namespace

struct SubscriberSet::Subscriber : Joiner {
  Subscriber(const Joiner& joiner, QueueMemory& memory)
      : Joiner(joiner), queue(memory, joiner.uid, joiner.framed) {}

  [[nodiscard]] bool listens() const { return !queue.released() && !queue.closed(); }
  [[nodiscard]] bool HasLeft() const {
    return queue.released() || (queue.asked_to_end() && !owner);
  }

  void Refuse(const Failure& why) {
    queue.AddReply(why);
    queue.Close(totals);
  }

  QueueWriter queue;
  StreamTotals totals;
  std::uint64_t unreported = 0;  // Lost samples that no gap has reported yet.
  bool behind = false;           // It is losing chunks until its queue is half empty.
  bool laggard = false;          // It has kept others waiting, and will not again.
  LossLedger before;             // The recording's ledger when it joined.
};

// One StreamSpec of the recording, encoded once for all its subscribers.
struct SubscriberSet::Channel final : ByteSink {
  Channel(SubscriberSet& owner, StreamSpec wanted) : set(owner), stream(std::move(wanted)) {
    Reader& reader = *set.reader_;
    const bool profile = stream.output.format == OutputFormat::kProfile;
    encoder = profile ? MakeProfileEncoder(stream.output, stream.filter, reader, *this)
                      : MakeEncoder(stream.output, reader.tasks(), reader.symbols(), *this);
    if (!profile && !stream.filter.empty()) {
      filter = MakeFilter(stream.filter, reader.tasks(), reader.symbols(), *encoder);
    }
    // The start of the stream goes to nobody: each subscriber gets it as its preamble.
    sink().OnSession(*set.session_);
    std::ignore = sink().Flush();
  }

  [[nodiscard]] EventSink& sink() const { return filter ? *filter : *encoder; }

  [[nodiscard]] QueueMemory::Block Share(ByteSpan bytes) const {
    return stream.compress && !bytes.empty() ? set.memory_.Copy(CompressFrame(bytes))
                                             : set.memory_.Copy(bytes);
  }

  Result<> Write(ByteSpan bytes) override {
    if (subscribers.empty()) return {};
    const EncodedChunk chunk = encoder->chunk();
    QueueMemory::Block block;  // Made after any wait, so that it takes pages that were just sent.
    for (const auto& subscriber : subscribers) {
      if (subscriber->queue.released()) continue;
      if (chunk.essential || set.HasRoom(*subscriber)) {
        if (!block) block = Share(bytes);
        subscriber->totals.samples += chunk.samples;
        subscriber->totals.gaps += chunk.gaps;
        subscriber->queue.AddData(block);
        subscriber->queue.Commit(subscriber->totals);
        set.queued_ += chunk.samples;
      } else {
        subscriber->totals.lost += chunk.samples;
        subscriber->unreported += chunk.samples;
        set.lost_ += chunk.samples;
      }
    }
    Resume();
    return {};
  }

  void ReportLoss(Subscriber& subscriber) const {
    ++subscriber.totals.gaps;
    ++subscriber.totals.overflows;
    subscriber.behind = false;
    subscriber.queue.AddData(
        Share(encoder->EncodeGap({.cause = GapCause::kSlowClient,
                                  .time = set.now_,
                                  .count = std::exchange(subscriber.unreported, 0)})));
  }

  // Lets those who have caught up go on, also when no further chunk is coming.
  void Resume() const {
    QueueMemory::Block task_state;
    for (const auto& subscriber : subscribers) {
      QueueWriter& queue = subscriber->queue;
      if (!subscriber->behind || queue.released()) continue;
      queue.Collect();
      if (queue.bytes() > queue.room() / 2) continue;
      ReportLoss(*subscriber);
      if (!task_state) task_state = Share(encoder->TaskState());
      queue.AddData(task_state);
      queue.Commit(subscriber->totals);
    }
  }

  void ReportSkipped() {
    if (skipped == 0) return;
    for (const auto& subscriber : subscribers) {
      subscriber->totals.skipped += skipped;
      ++subscriber->totals.skips;
    }
    sink().OnGap(
        {.cause = GapCause::kOverload, .time = set.now_, .count = std::exchange(skipped, 0)});
  }

  // Sends the end marker to those who have left, or to all, and forgets them. Call it after a
  // flush.
  void Remove(const Ending& ending, bool all) {
    std::erase_if(subscribers, [&](const std::shared_ptr<Subscriber>& subscriber) {
      if (!all && !subscriber->HasLeft()) return false;
      if (subscriber->behind) ReportLoss(*subscriber);
      const EncodedChunk rest = encoder->InEndMarker();
      subscriber->totals.samples += rest.samples;
      subscriber->totals.gaps += rest.gaps;
      set.queued_ += rest.samples;
      const StreamEnd end = MakeStreamEnd(*encoder, subscriber->totals, ending,
                                          set.reader_->ledger().Since(subscriber->before));
      subscriber->queue.AddData(Share(end.marker));
      subscriber->queue.AddMessage(FrameHeader::Kind::kEnd, end.frame);
      subscriber->queue.Close(subscriber->totals);
      return true;
    });
  }

  // The guest who pays for it: the first, if nobody else wants it.
  void FindPayer() {
    const bool only_guests = std::ranges::all_of(subscribers, &Subscriber::guest);
    payer = only_guests ? &set.guests_[subscribers.front()->uid] : nullptr;
    resting &= only_guests;
  }

  SubscriberSet& set;
  const StreamSpec stream;
  std::vector<std::shared_ptr<Subscriber>> subscribers;
  std::unique_ptr<Encoder> encoder;
  std::unique_ptr<EventSink> filter;
  Guest* payer = nullptr;
  bool resting = false;
  std::uint64_t skipped = 0;  // Samples while it rests, that no gap has reported yet.
};

SubscriberSet::SubscriberSet(std::string recording, QueueMemory& memory, Producer& producer)
    : recording_(std::move(recording)), memory_(memory), producer_(producer) {}

SubscriberSet::~SubscriberSet() = default;

void SubscriberSet::Begin(Reader& reader, std::vector<EventSink*> also) {
  reader_ = &reader;
  also_ = std::move(also);
}

std::uint64_t SubscriberSet::Join(const Joiner& joiner) {
  everyone_.push_back(std::make_shared<Subscriber>(joiner, memory_));
  joining_.push_back(everyone_.back());
  return everyone_.back()->queue.offset();
}

std::size_t SubscriberSet::size() const {
  return std::ranges::count_if(everyone_, &Subscriber::listens);
}

std::vector<SubscriberCounts> SubscriberSet::CountEach() const {
  std::vector<SubscriberCounts> counts;
  counts.reserve(everyone_.size());
  for (const auto& each : everyone_) {
    counts.push_back({each->client, each->totals.samples, each->totals.lost});
  }
  return counts;
}

void SubscriberSet::Announce(const std::string& notice) {
  if (notices_.size() < kMaxKeptNotices) notices_.push_back(notice);
  for (const auto& channel : channels_) {
    for (const auto& subscriber : channel->subscribers) {
      QueueWriter& queue = subscriber->queue;
      if (queue.bytes() > queue.room() + kRoomForNotices) continue;
      queue.AddMessage(FrameHeader::Kind::kNotice, notice);
      queue.Commit(subscriber->totals);
    }
  }
}

void SubscriberSet::SpareOthers(bool strained, std::chrono::nanoseconds worked) {
  const double seconds = std::chrono::duration<double>(worked).count();
  const double kept = std::exp(-seconds / kCostMemorySeconds);
  worked_ = (worked_ + seconds) * kept;
  const Guest* dearest = nullptr;
  for (auto& [uid, guest] : guests_) {
    guest.cost *= kept;
    if (dearest == nullptr || guest.cost > dearest->cost) dearest = &guest;
  }
  const auto is_other = [&](const auto& channel) { return channel->payer != dearest; };
  const bool rests = strained && dearest != nullptr && dearest->cost > kEncodingShare * worked_ &&
                     (!also_.empty() || std::ranges::any_of(channels_, is_other));
  for (const auto& channel : channels_) channel->resting = rests && channel->payer == dearest;
}

bool SubscriberSet::TryToAdmit(const std::shared_ptr<Subscriber>& subscriber) {
  if (subscriber->queue.released()) return true;
  RateLimit* limit = subscriber->guest && !ended_ ? &guests_[subscriber->uid].joining : nullptr;
  if (limit != nullptr && limit->InDebt()) return false;
  const auto start = ReadClock(CLOCK_THREAD_CPUTIME_ID);
  Admit(subscriber);
  if (limit != nullptr) limit->Charge(ReadClock(CLOCK_THREAD_CPUTIME_ID) - start, kJoiningShare);
  return true;
}

void SubscriberSet::Admit(const std::shared_ptr<Subscriber>& subscriber) {
  const StreamSpec& stream = subscriber->stream;
  if (const Result<> fits = CheckOutputFits(stream.output, *session_); !fits) {
    return subscriber->Refuse(Refuse(Refusal::kInvalidParameter, "{}", fits.error().message));
  }
  auto channel = std::ranges::find(channels_, stream, &Channel::stream);
  if (channel == channels_.end()) {
    channel = channels_.insert(channel, std::make_unique<Channel>(*this, stream));
  } else {
    std::ignore = (*channel)->sink().Flush();
  }
  Value events = Value::List();
  for (const EventInfo& event : session_->events) events.items.push_back(Value::Text(event.name));
  subscriber->queue.AddReply(Value::Object()
                                 .Set("recording", Value::Text(recording_))
                                 .Set("format", Value::Text(NameOf(stream.output.format)))
                                 .Set("compression", Value::Text(stream.compress ? "zstd" : "none"))
                                 .Set("emulated", Value::Bool(session_->emulated))
                                 .Set("events", std::move(events))
                                 .Set("notices", Value::Texts(notices_)));
  subscriber->queue.AddData((*channel)->Share((*channel)->encoder->Preamble()));
  subscriber->queue.Commit(subscriber->totals);
  subscriber->before = reader_->ledger();
  (*channel)->subscribers.push_back(subscriber);
}

void SubscriberSet::Review() {
  if (session_ == nullptr) return;
  for (const auto& subscriber : std::exchange(joining_, {})) {
    if (!TryToAdmit(subscriber)) joining_.push_back(subscriber);
  }
  for (const auto& channel : channels_) {
    channel->Remove({}, /*all=*/false);
    channel->Resume();
  }
  std::erase_if(channels_, [](const auto& channel) { return channel->subscribers.empty(); });
  sinks_.clear();
  for (const auto& channel : channels_) {
    channel->FindPayer();
    sinks_.push_back(&channel->sink());
  }
  sinks_.insert(sinks_.end(), also_.begin(), also_.end());

  for (const auto& subscriber : everyone_) subscriber->queue.Collect();
  std::erase_if(everyone_, [](const auto& subscriber) { return subscriber->queue.released(); });
  memory_.Trim();
}

void SubscriberSet::End(const Ending& ending) {
  ended_ = true;
  for (EventSink* sink : sinks_) std::ignore = sink->Flush();
  Review();
  for (const auto& channel : channels_) {
    channel->encoder->EndOfEvents();
    channel->Remove(ending, /*all=*/true);
  }
  sinks_.clear();
  channels_.clear();
  session_ = nullptr;
  for (const auto& subscriber : std::exchange(joining_, {})) {
    subscriber->Refuse(EndedTooSoon(recording_, ending));
  }
}

bool SubscriberSet::OthersAreWaiting(const Subscriber& subscriber) const {
  return std::ranges::any_of(everyone_, [&](const auto& other) {
    return other.get() != &subscriber && other->listens() && other->queue.bytes() == 0;
  });
}

bool SubscriberSet::HasRoom(Subscriber& subscriber) {
  if (subscriber.behind) return false;
  subscriber.queue.Collect();
  const std::size_t room = subscriber.queue.room();
  subscriber.behind = subscriber.queue.bytes() > room && !WaitForRoom(subscriber, room / 2);
  return !subscriber.behind;
}

bool SubscriberSet::WaitForRoom(Subscriber& subscriber, std::size_t bytes) {
  const auto pressed = [&] { return producer_.AllowedBackpressure() != Backpressure::kAny; };
  if (producer_.AllowedBackpressure() == Backpressure::kNone) return false;
  if (subscriber.laggard && (pressed() || size() > 1 || (subscriber.guest && !also_.empty()))) {
    return false;
  }
  std::chrono::milliseconds held_others{0};
  while (!subscriber.queue.WaitUntilAtMost(bytes, kWaitStep)) {
    std::ignore = producer_.Heartbeat();
    if (producer_.AllowedBackpressure() == Backpressure::kNone) return false;
    if (pressed() || OthersAreWaiting(subscriber) || (subscriber.guest && !also_.empty())) {
      held_others += kWaitStep;
    }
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
  for (EventSink* sink : also_) sink->OnSession(session);
  if (first) Review();
}

void SubscriberSet::OnSideband(const SidebandEvent& event) {
  for (EventSink* sink : sinks_) sink->OnSideband(event);
}

template <typename Give>
void SubscriberSet::GiveSamples(std::uint64_t count, Give give) {
  for (const auto& channel : channels_) {
    if (channel->payer == nullptr) {
      give(channel->sink());
    } else if (channel->resting) {
      channel->skipped += count;
    } else {
      const Clock::time_point start = Clock::now();
      give(channel->sink());
      channel->payer->cost += std::chrono::duration<double>(Clock::now() - start).count();
    }
  }
  for (EventSink* sink : also_) give(*sink);
}

void SubscriberSet::OnSample(const SampleEvent& event) {
  now_ = event.sample.time;
  GiveSamples(1, [&](EventSink& sink) { sink.OnSample(event); });
}

void SubscriberSet::OnBranches(const BranchRun& run) {
  if (!run.branches.empty()) now_ = run.branches.front().time;
  GiveSamples(run.branches.size(), [&](EventSink& sink) { sink.OnBranches(run); });
}

void SubscriberSet::OnGap(const Gap& gap) {
  for (EventSink* sink : sinks_) sink->OnGap(gap);
}

void SubscriberSet::OnTrigger(const Trigger& trigger) {
  for (EventSink* sink : sinks_) sink->OnTrigger(trigger);
}

Result<> SubscriberSet::Flush() {
  for (const auto& channel : channels_) channel->ReportSkipped();
  for (EventSink* sink : sinks_) AUXREEL_TRY(sink->Flush());
  Review();
  return producer_.Heartbeat();
}

}  // namespace auxreel

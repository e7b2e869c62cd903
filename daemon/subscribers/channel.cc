#include "daemon/subscribers/channel.h"

#include <algorithm>
#include <array>

#include "proto/perfdata/zstd_stream.h"

namespace auxreel {
namespace {

// The last frame: what the subscriber got, and what the recording lost while it listened.
Value Totals(const Subscriber& subscriber, const Ending& ending, const Summary& now) {
  constexpr std::array<std::string_view, 3> kOutcomes{"done", "failed", "damaged"};
  const auto since = [&](std::uint64_t Summary::* member) {
    return Value::Number(now.*member - subscriber.before.*member);
  };
  Value gaps = Value::Object();
  for (std::size_t cause = 0; cause < now.gaps.size(); ++cause) {
    const bool own = static_cast<GapCause>(cause) == GapCause::kSlowClient;
    const auto count = now.gaps[cause] - subscriber.before.gaps[cause];
    gaps.Set(kGapCauseNames[cause], Value::Number(count + (own ? subscriber.overflows : 0)));
  }
  return Value::Object()
      .Set("outcome", Value::Text(kOutcomes[static_cast<std::size_t>(ending.outcome)]))
      .Set("reason", Value::Text(ending.reason))
      .Set("samples", Value::Number(subscriber.samples))
      .Set("lost_samples", Value::Number(subscriber.lost))
      .Set("gaps", std::move(gaps))
      .Set("lost_records", since(&Summary::lost_records))
      .Set("throttles", since(&Summary::throttles))
      .Set("trace_bytes", since(&Summary::trace_bytes))
      .Set("dropped_trace_bytes", since(&Summary::dropped_trace_bytes));
}

}  // namespace

Channel::Channel(StreamView view, const Session& session, Programs& programs, Budget& budget,
                 Host& host)
    : view_(std::move(view)),
      budget_(budget),
      host_(host),
      encoder_(MakeEncoder(view_.output, programs.tasks, programs.symbols, *this)) {
  if (!view_.filter.empty()) {
    filter_ = MakeFilter(view_.filter, programs.tasks, programs.symbols, *encoder_);
  }
  // The start of the stream goes to nobody: each subscriber gets it as its preamble.
  sink().OnSession(session);
  std::ignore = sink().Flush();
}

Parcel Channel::Pack(Bytes bytes) const {
  return budget_.MakeParcel(view_.compress && !bytes.empty() ? CompressFrame(bytes)
                                                             : std::move(bytes));
}

void Channel::Add(std::shared_ptr<Subscriber> subscriber) {
  subscriber->outbox->Send(Pack(encoder_->Preamble()));
  members_.push_back(std::move(subscriber));
}

bool Channel::HasRoom(Subscriber& subscriber, std::size_t room) {
  if (subscriber.behind) return false;
  subscriber.behind = subscriber.outbox->bytes() > room && !host_.WaitForRoom(subscriber, room / 2);
  return !subscriber.behind;
}

Result<> Channel::Write(ByteSpan bytes) {
  if (members_.empty()) return {};
  const EncodedChunk chunk = encoder_->chunk();
  const std::size_t room = budget_.SubscriberRoom();
  const Parcel parcel =
      budget_.MakeParcel(view_.compress ? CompressFrame(bytes) : Bytes(bytes.begin(), bytes.end()));
  for (const auto& subscriber : members_) {
    if (subscriber->outbox->abandoned()) continue;
    if (chunk.essential || HasRoom(*subscriber, room)) {
      subscriber->outbox->Send(parcel);
      subscriber->samples += chunk.samples;
      subscriber->gaps += chunk.gaps;
      host_.Count(chunk.samples, 0);
    } else {
      subscriber->lost += chunk.samples;
      subscriber->untold += chunk.samples;
      host_.Count(0, chunk.samples);
    }
  }
  Resume();
  return {};
}

void Channel::ReportLoss(Subscriber& subscriber) {
  ++subscriber.gaps;
  ++subscriber.overflows;
  subscriber.behind = false;
  subscriber.outbox->Send(
      Pack(encoder_->EncodeGap({.cause = GapCause::kSlowClient,
                                .time = host_.now(),
                                .count = std::exchange(subscriber.untold, 0)})));
}

void Channel::Resume() {
  Parcel task_state;
  for (const auto& subscriber : members_) {
    if (!subscriber->behind || subscriber->outbox->bytes() > budget_.SubscriberRoom() / 2) continue;
    ReportLoss(*subscriber);
    if (!task_state) task_state = Pack(encoder_->TaskState());
    subscriber->outbox->Send(task_state);
  }
}

void Channel::Remove(const std::function<bool(const Subscriber&)>& leaves, const Ending& ending,
                     const Summary& totals) {
  std::erase_if(members_, [&](const std::shared_ptr<Subscriber>& subscriber) {
    if (!leaves(*subscriber)) return false;
    if (subscriber->behind) ReportLoss(*subscriber);
    Outbox& outbox = *subscriber->outbox;
    outbox.Send(Pack(encoder_->EncodeEnd(subscriber->samples, subscriber->gaps, ending.reason)));
    outbox.SendMessage(FrameHeader::Kind::kEnd, ToJson(Totals(*subscriber, ending, totals)));
    outbox.Close();
    return true;
  });
}

}  // namespace auxreel

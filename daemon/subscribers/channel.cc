#include "daemon/subscribers/channel.h"

#include <algorithm>
#include <array>

#include "base/zstd_stream.h"

namespace auxreel {
namespace {

// What the recording lost while the subscriber listened, and what the subscriber alone did.
LossLedger LossesOf(const Subscriber& subscriber, LossLedger now) {
  now.trace_bytes -= subscriber.before.trace_bytes;
  for (const auto& [key, member] : kLossCounts) now.*member -= subscriber.before.*member;
  for (std::size_t cause = 0; cause < now.gaps.size(); ++cause) {
    now.gaps[cause] -= subscriber.before.gaps[cause];
  }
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

Channel::Channel(StreamView view, const Session& session, Reader& reader, Budget& budget,
                 Host& host)
    : view_(std::move(view)),
      budget_(budget),
      host_(host),
      encoder_(MakeEncoder(view_.output, reader.tasks(), reader.symbols(), *this)) {
  if (!view_.filter.empty()) {
    filter_ = MakeFilter(view_.filter, reader.tasks(), reader.symbols(), *encoder_);
  }
  // The start of the stream goes to nobody: each subscriber gets it as its preamble.
  sink().OnSession(session);
  std::ignore = sink().Flush();
}

SharedBytes Channel::Pack(Bytes bytes) const {
  return budget_.Share(view_.compress && !bytes.empty() ? CompressFrame(bytes) : std::move(bytes));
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
  const SharedBytes buffer =
      budget_.Share(view_.compress ? CompressFrame(bytes) : Bytes(bytes.begin(), bytes.end()));
  for (const auto& subscriber : members_) {
    if (subscriber->outbox->abandoned()) continue;
    if (chunk.essential || HasRoom(*subscriber, room)) {
      subscriber->outbox->Send(buffer);
      subscriber->samples += chunk.samples;
      subscriber->gaps += chunk.gaps;
      host_.Count(chunk.samples, 0);
    } else {
      subscriber->lost += chunk.samples;
      subscriber->unreported += chunk.samples;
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
                                .count = std::exchange(subscriber.unreported, 0)})));
}

void Channel::Resume() {
  SharedBytes task_state;
  for (const auto& subscriber : members_) {
    if (!subscriber->behind || subscriber->outbox->bytes() > budget_.SubscriberRoom() / 2) continue;
    ReportLoss(*subscriber);
    if (!task_state) task_state = Pack(encoder_->TaskState());
    subscriber->outbox->Send(task_state);
  }
}

void Channel::Remove(const std::function<bool(const Subscriber&)>& leaves, const Ending& ending,
                     const LossLedger& totals) {
  std::erase_if(members_, [&](const std::shared_ptr<Subscriber>& subscriber) {
    if (!leaves(*subscriber)) return false;
    if (subscriber->behind) ReportLoss(*subscriber);
    Outbox& outbox = *subscriber->outbox;
    const LossLedger losses = LossesOf(*subscriber, totals);
    outbox.Send(
        Pack(encoder_->EncodeEnd(subscriber->samples, subscriber->gaps, ending.reason, losses)));
    outbox.SendMessage(FrameHeader::Kind::kEnd, ToJson(Totals(*subscriber, ending, losses)));
    outbox.Close();
    return true;
  });
}

}  // namespace auxreel

#include "daemon/subscribers/stream_end.h"

#include <array>

#include "base/zstd_stream.h"
#include "decoder/archive/stored_files.h"
#include "decoder/reader.h"

namespace auxreel {
namespace {

Value LastFrame(const StreamTotals& totals, const Ending& ending, const LossLedger& losses) {
  constexpr std::array<std::string_view, 3> kOutcomes{"done", "failed", "damaged"};
  Value gaps = Value::Object();
  for (std::size_t cause = 0; cause < losses.gaps.size(); ++cause) {
    gaps.Set(kGapCauseNames[cause], Value::Number(losses.gaps[cause]));
  }
  Value frame = Value::Object();
  frame.Set("outcome", Value::Text(kOutcomes[static_cast<std::size_t>(ending.outcome)]))
      .Set("reason", Value::Text(ending.reason))
      .Set("samples", Value::Number(totals.samples))
      .Set("lost_samples", Value::Number(totals.lost))
      .Set("gaps", std::move(gaps))
      .Set("trace_bytes", Value::Number(losses.trace_bytes));
  for (const auto& [key, member] : kLossCounts) frame.Set(key, Value::Number(losses.*member));
  return frame;
}

}  // namespace

StreamEnd MakeStreamEnd(const Encoder& encoder, const StreamTotals& totals, const Ending& ending,
                        LossLedger losses) {
  losses.gaps[static_cast<std::size_t>(GapCause::kSlowClient)] += totals.overflows;
  losses.gaps[static_cast<std::size_t>(GapCause::kOverload)] += totals.skips;
  losses.dropped_samples += totals.lost + totals.skipped;
  return {encoder.EncodeEnd(totals.samples, totals.gaps, ending.reason, losses),
          ToJson(LastFrame(totals, ending, losses))};
}

Failure EndedTooSoon(const std::string& recording, const Ending& ending) {
  if (ending.outcome != Ending::Outcome::kDone) return Failure(ending.ToError());
  return Refuse(Refusal::kNotRunning, "'{}' ended before it had begun.", recording);
}

void EndInWorkersPlace(const Subscription& subscription, const std::string& recording,
                       const Ending& ending, const LossLedger& losses) {
  Outbox& outbox = *subscription.outbox;
  const auto unfinished = outbox.Seal();
  if (!unfinished) return;
  if (!unfinished->totals) return outbox.ReplyAndClose(EndedTooSoon(recording, ending));

  // Neither is given an event, so nothing is opened, parsed or written.
  Reader reader(MakeStoredFiles());
  FdSink nowhere(-1);
  const StreamSpec& stream = subscription.stream;
  OutputOptions output = stream.output;
  if (output.format == OutputFormat::kProfile)
    output.format = OutputFormat::kJsonl;  // The bare marker.
  const auto encoder = MakeEncoder(output, reader.tasks(), reader.symbols(), nowhere);

  StreamEnd end = MakeStreamEnd(*encoder, *unfinished->totals, ending, losses);
  const bool compress = stream.compress && !end.marker.empty();
  outbox.Send(compress ? CompressFrame(end.marker) : std::move(end.marker));
  outbox.SendMessage(FrameHeader::Kind::kEnd, end.frame);
  outbox.Close();
}

}  // namespace auxreel

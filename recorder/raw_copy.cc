#include "recorder/raw_copy.h"

#include <algorithm>

#include "decoder/archive/code_embedder.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

void Count(const Batch& batch, const Session& session, LossLedger& totals) {
  for (const Record record : Records(batch.records)) {
    const std::uint32_t type = record.type();
    if (type == PERF_RECORD_SAMPLE) {
      ++totals.samples;
    } else if (type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES ||
               type == PERF_RECORD_AUX || type == PERF_RECORD_THROTTLE) {
      const auto owner = session.events.FindOwner(record);
      if (!owner) continue;
      const auto sideband = ParseSideband(session.events[*owner].attr, record);
      if (!sideband) continue;
      totals.Count(*sideband);
      if (const auto gap = LossIn(*sideband)) totals.Count(*gap);
    }
  }
  for (const AuxChunk& chunk : batch.trace) totals.trace_bytes += chunk.bytes.size();
  for (const Gap& gap : batch.gaps) {
    totals.Count(gap);
    totals.trace_bytes += gap.bytes;
  }
}

bool IsCodeOrNames(const Attachment& attachment) {
  return attachment.kind() == OwnKind::kCode || attachment.kind() == OwnKind::kNames;
}

}  // namespace

Result<> CopyRaw(Input& input, PerfDataWriter& writer, bool with_code, const NoticeSink& notice,
                 LossLedger& totals) {
  // An input with files is named anew, so that one from perf gains its names too. A stream from the
  // daemon has none, and has been named there.
  std::optional<ImageStore> images;
  std::optional<CodeEmbedder> embedder;
  if (input.files) embedder.emplace(images.emplace(*input.files), writer, with_code);
  const auto passing = std::make_shared<std::vector<Attachment>>();
  if (input.replay != nullptr) {
    input.replay->ListenForAttachments(
        [passing, keeps_names = with_code && !embedder](const Attachment& attachment) {
          if (keeps_names || !IsCodeOrNames(attachment)) passing->push_back(attachment);
        });
  }

  const auto pass_notices = [&] {
    std::ranges::for_each(input.source->TakeNotices(), notice);
    if (embedder) std::ranges::for_each(embedder->TakeNotices(), notice);
  };
  std::shared_ptr<const Session> session;
  Result<std::optional<Batch>> next;
  while (true) {
    pass_notices();
    next = input.source->Next();
    if (!next || !*next) break;
    Batch& batch = **next;
    if (batch.session) {
      session = batch.session;
      AUXREEL_TRY(writer.SetSession(*session));
    }
    Count(batch, *session, totals);
    for (const Attachment& attachment : std::exchange(*passing, {})) {
      AUXREEL_TRY(writer.WriteAttachment(attachment));
    }
    if (embedder) AUXREEL_TRY(embedder->OnBatch(batch, input.source->Status().queued_bytes));
    batch.session = nullptr;
    AUXREEL_TRY(writer.WriteBatch(batch));
  }
  pass_notices();
  if (session) {
    if (embedder) AUXREEL_TRY(embedder->Finish());
    if (input.replay != nullptr) input.replay->RaiseToStoredLosses(totals);
    AUXREEL_TRY(writer.Finish(totals));
  }
  pass_notices();
  // What a stored recording lacks is told to whoever reads the copy.
  if (images && input.files->live()) std::ranges::for_each(images->TakeNotices(), notice);
  if (!next) return Failure(next.error());
  return {};
}

}  // namespace auxreel

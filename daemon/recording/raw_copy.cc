#include "daemon/recording/raw_copy.h"

#include <algorithm>

#include "decoder/code/code_embedder.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

void Count(const Batch& batch, const Session& session, Summary& totals) {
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

}  // namespace

Result<> CopyRaw(Input& input, PerfDataWriter& writer, bool with_code, const NoticeSink& notice,
                 Summary& totals) {
  std::shared_ptr<const Session> session;
  // A replay has its code already, in attachments.
  std::optional<ImageStore> images;
  std::optional<CodeEmbedder> embedder;
  if (input.replay == nullptr) embedder.emplace(images.emplace(*input.files), writer, with_code);
  Result<std::optional<Batch>> next;
  while (true) {
    for (const std::string& text : input.source->TakeNotices()) notice(text);
    next = input.source->Next();
    if (!next || !*next) break;
    const Batch& batch = **next;
    if (batch.session) session = batch.session;
    Count(batch, *session, totals);
    AUXREEL_TRY(writer.WriteBatch(batch));
    if (embedder) AUXREEL_TRY(embedder->OnBatch(batch));
  }
  for (const std::string& text : input.source->TakeNotices()) notice(text);
  if (images) std::ranges::for_each(images->TakeNotices(), notice);
  if (session) {
    if (embedder) AUXREEL_TRY(embedder->Finish());
    if (input.replay != nullptr) {
      input.replay->RaiseToStoredLosses(totals);
      for (const Attachment& attachment : input.replay->attachments()) {
        AUXREEL_TRY(writer.WriteAttachment(attachment));
      }
    }
    AUXREEL_TRY(writer.Finish(totals));
  }
  if (!next) return Failure(next.error());
  return {};
}

}  // namespace auxreel

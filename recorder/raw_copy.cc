#include "recorder/raw_copy.h"

#include <algorithm>
#include <utility>

#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

bool IsCodeOrNames(const Attachment& attachment) {
  return attachment.kind() == OwnKind::kCode || attachment.kind() == OwnKind::kNames;
}

}  // namespace

RawCopy::RawCopy(Input& input, PerfDataWriter& writer, bool with_code, LossLedger& ledger)
    : writer_(writer), ledger_(ledger), live_(input.files && input.files->live()) {
  // An input with files is named anew, so that one from perf gains its names too. A stream from the
  // daemon has none, and has been named there.
  if (input.files) embedder_.emplace(images_.emplace(*input.files), writer, with_code);
  if (input.replay == nullptr) return;
  input.replay->ListenForAttachments(
      [passing = passing_, keeps_names = with_code && !embedder_](const Attachment& attachment) {
        if (keeps_names || !IsCodeOrNames(attachment)) passing->push_back(attachment);
      });
}

Result<> RawCopy::OnBatch(Batch batch, const SourceStatus& source) {
  Result<> written = Write(std::move(batch), source);
  failed_ = !written;
  return written;
}

Result<> RawCopy::Write(Batch batch, const SourceStatus& source) {
  if (batch.session) {
    session_ = batch.session;
    AUXREEL_TRY(writer_.SetSession(*session_));
  }
  CountUndecoded(batch, *session_, ledger_);
  for (const Attachment& attachment : std::exchange(*passing_, {})) {
    AUXREEL_TRY(writer_.WriteAttachment(attachment));
  }
  if (embedder_) AUXREEL_TRY(embedder_->OnBatch(batch, source.queued_bytes));
  batch.session = nullptr;
  return writer_.WriteBatch(batch);
}

// If it was the input that failed, what came before is still made a whole file.
Result<> RawCopy::Finish(const Result<>& /*outcome*/, const SourceStatus& source) {
  if (failed_ || !session_) return {};
  if (embedder_) AUXREEL_TRY(embedder_->Finish());
  ledger_.RaiseTo(source.stored_losses);
  AUXREEL_TRY(writer_.Finish(ledger_));
  finished_ = true;

  // These are not stored: a reader counts them anew, and may have programs that we lack.
  const auto cut = embedder_ ? embedder_->CutStacks() : std::nullopt;
  ledger_.cut_stacks = std::max(ledger_.cut_stacks, cut.value_or(0));
  ledger_.stacks_unchecked =
      !cut && std::ranges::any_of(session_->events, [](const EventInfo& event) {
        return event.attr.Has(PERF_SAMPLE_CALLCHAIN);
      });
  return {};
}

std::vector<std::string> RawCopy::TakeNotices() {
  if (!embedder_) return {};
  std::vector<std::string> notices = embedder_->TakeNotices();
  // What a stored recording lacks is told to whoever reads the copy.
  if (finished_ && live_) {
    for (std::string& notice : images_->TakeNotices()) notices.push_back(std::move(notice));
  }
  return notices;
}

}  // namespace auxreel

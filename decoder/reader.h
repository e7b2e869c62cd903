// The decoder's front door: batches in, ordered and named events out.
//
//   Batch → Pipeline (order, decode, merge, synthesize) → filter → EventSink
//              └→ images(), tasks(), symbols(): what the sink looks names up in
//              └→ ledger(): all that was lost on the way
//
// Make the Reader, make the sink from its tables, Attach() it, and add the Reader to a Run.
//
// Threads: owned by the one that feeds it, where the sink runs too. The pipeline's workers only
// decode, and are never seen from outside.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/pipeline/filter.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/program/image_store.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"
#include "proto/event/source.h"

namespace auxreel {

class Reader final : public BatchSink {
 public:
  explicit Reader(std::shared_ptr<FileOpener> files, const ImageLimits& limits = {});

  // These are as of the event that the sink is being given, and last as long as the Reader.
  [[nodiscard]] ImageStore& images() { return images_; }
  [[nodiscard]] TaskTable& tasks() { return tasks_; }
  [[nodiscard]] Symbolizer& symbols() { return symbols_; }
  [[nodiscard]] const LossLedger& ledger() const { return ledger_; }  // From before the filter.

  // The sink has been given all that is older.
  [[nodiscard]] PerfTime delivered_until() const { return delivered_until_; }

  // Once, before the first batch.
  void Attach(EventSink& sink, const DecodeOptions& options, const EventFilter& filter = {});

  // Frees the decoder's threads and caches, and the Session that the sink was shown.
  void Detach();

  // Delivers all that the batch's watermarks allow, then flushes the sink.
  Result<> Feed(Batch batch, TracePolicy policy);

  Result<> OnBatch(Batch batch, const SourceStatus& source) override;
  Result<> Finish(const Result<>& outcome, const SourceStatus& source) override;
  std::vector<std::string> TakeNotices() override;

 private:
  std::shared_ptr<FileOpener> files_;
  ImageStore images_;
  TaskTable tasks_;
  Symbolizer symbols_;
  LossLedger ledger_;
  PerfTime delivered_until_;
  std::unique_ptr<EventSink> filter_;
  std::unique_ptr<Pipeline> pipeline_;
  std::optional<std::string> advice_;
};

}  // namespace auxreel

// The sink that writes batches to a perf.data with their trace undecoded, for `capture`, and for
// `decode` and `stream` when there is nothing to decode. Owned by the thread that pumps its Run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/archive/code_embedder.h"
#include "decoder/program/image_store.h"
#include "proto/event/source.h"
#include "proto/perfdata/writer.h"
#include "recorder/input.h"

namespace auxreel {

class RawCopy final : public BatchSink {
 public:
  // `with_code` adds the code and names that reading the file elsewhere needs. The file's end
  // marker holds `ledger`.
  RawCopy(Input& input, PerfDataWriter& writer, bool with_code, LossLedger& ledger);

  Result<> OnBatch(Batch batch, const SourceStatus& source) override;
  Result<> Finish(const Result<>& outcome, const SourceStatus& source) override;
  std::vector<std::string> TakeNotices() override;

 private:
  Result<> Write(Batch batch, const SourceStatus& source);

  PerfDataWriter& writer_;
  LossLedger& ledger_;
  const bool live_;
  std::optional<ImageStore> images_;
  std::optional<CodeEmbedder> embedder_;
  std::shared_ptr<const Session> session_;
  bool failed_ = false;
  bool finished_ = false;

  // The input's own attachments, until the batch that follows them. Shared with its listener.
  const std::shared_ptr<std::vector<Attachment>> passing_ =
      std::make_shared<std::vector<Attachment>>();
};

}  // namespace auxreel

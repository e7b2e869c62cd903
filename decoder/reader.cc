#include "decoder/reader.h"

#include <algorithm>
#include <utility>

namespace auxreel {

Reader::Reader(std::shared_ptr<FileOpener> files, const ImageLimits& limits)
    : files_(std::move(files)), images_(*files_, limits), tasks_(images_), symbols_(tasks_) {}

void Reader::Attach(EventSink& sink, const DecodeOptions& options, const EventFilter& filter) {
  if (!filter.empty()) filter_ = MakeFilter(filter, tasks_, symbols_, sink);
  pipeline_ =
      std::make_unique<Pipeline>(options, images_, tasks_, filter_ ? *filter_ : sink, ledger_);
}

void Reader::Detach() {
  pipeline_.reset();
  filter_.reset();
}

Result<> Reader::Feed(Batch batch, TracePolicy policy) {
  const PerfTime complete = std::min(batch.records_until, batch.trace_until);
  Result<> fed = pipeline_->Feed(std::move(batch), policy);
  delivered_until_ = std::max(delivered_until_, complete);
  return fed;
}

Result<> Reader::OnBatch(Batch batch, const SourceStatus& /*source*/) {
  return Feed(std::move(batch), TracePolicy::kDecode);
}

Result<> Reader::Finish(const Result<>& /*outcome*/, const SourceStatus& source) {
  Result<> finished = pipeline_->Finish(source.stored_losses);
  advice_ = pipeline_->Advice();
  return finished;
}

std::vector<std::string> Reader::TakeNotices() {
  std::vector<std::string> notices = images_.TakeNotices();
  if (advice_) notices.push_back(*std::exchange(advice_, std::nullopt));
  return notices;
}

}  // namespace auxreel

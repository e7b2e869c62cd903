#include "decoder/pipeline/pipeline.h"

#include <algorithm>

#include "decoder/pipeline/event_dispatcher.h"
#include "decoder/pipeline/record_queue.h"
#include "decoder/pipeline/sample_delivery.h"
#include "decoder/pipeline/trace_decoding.h"
#include "decoder/program/image_store.h"
#include "decoder/resolve/sample_stacks.h"
#include "decoder/trace/task_table.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

// Records wait for the trace of their time, but not beyond this. Later trace is then late.
constexpr std::size_t kMaxWaitingBytes = 64 << 20;

}  // namespace

class Pipeline::Stages {
 public:
  Stages(const DecodeOptions& options, ImageStore& images, TaskTable& tasks, EventSink& sink,
         LossLedger& ledger)
      : options_(options),
        images_(images),
        tasks_(tasks),
        dispatcher_(options_.itrace, sink, ledger, options_.satisfied),
        stacks_(tasks),
        samples_([this](SampleEvent& event) { DeliverSample(event); }) {}

  Result<> Feed(Batch batch, TracePolicy policy) {
    if (batch.session) Adopt(std::move(batch.session));
    if (!recorded_) return {};
    if (batch.trigger) dispatcher_.OnTrigger(*batch.trigger);
    for (const Gap& gap : batch.gaps) dispatcher_.ledger().trace_bytes += gap.bytes;
    for (const AuxChunk& chunk : batch.trace) AUXREEL_TRY(TakeChunk(chunk, policy, batch));
    dispatcher_.ledger().unreadable_records +=
        queue_.Add(recorded_->events, std::move(batch.records), std::move(batch.gaps));
    records_until_ = std::max(records_until_, batch.records_until);
    trace_until_ = std::max(trace_until_, batch.trace_until);
    AUXREEL_TRY(Advance());
    return dispatcher_.Flush();
  }

  Result<> Finish(const LossLedger& stored) {
    const Result<> delivered = recorded_ ? DeliverRest() : Result<>();
    dispatcher_.ledger().RaiseTo(stored);
    return delivered ? dispatcher_.Finish() : delivered;
  }

  [[nodiscard]] std::uint64_t CountTurns() const { return trace_ ? trace_->turns() : 0; }
  [[nodiscard]] std::optional<std::string> Advice() const { return stacks_.Advice(); }

 private:
  Result<> DeliverRest() {
    records_until_ = trace_until_ = kEndOfTime;
    AUXREEL_TRY(Release());
    if (trace_) trace_->Close();
    AUXREEL_TRY(Advance());
    samples_.Finish(recorded_->events);
    return trace_ ? trace_->Finish() : Result<>();
  }

  void Adopt(std::shared_ptr<const Session> session) {
    recorded_ = std::move(session);
    images_.OnSession(*recorded_);
    dispatcher_.Adopt(*recorded_);
    for (const EventInfo& event : recorded_->events) {
      if (trace_ || !recorded_->pt || event.attr.type != recorded_->pt->pmu_type) continue;
      trace_ = std::make_unique<TraceDecoding>(TraceRecording{*recorded_, event}, options_, images_,
                                               tasks_, dispatcher_);
    }
    dispatcher_.Announce();
  }

  Result<> TakeChunk(const AuxChunk& chunk, TracePolicy policy, Batch& batch) {
    dispatcher_.ledger().trace_bytes += chunk.bytes.size();
    if (!trace_) {
      dispatcher_.ledger().undecoded_trace_bytes += chunk.bytes.size();
      return {};
    }
    if (policy == TracePolicy::kDecode)
      return trace_->AddChunk(chunk, /*stored=*/batch.trace_until == kEndOfTime);
    trace_->DropChunk(chunk, /*wanted=*/policy != TracePolicy::kIgnore);
    if (policy == TracePolicy::kIgnore) {
      dispatcher_.ledger().dropped_trace_bytes += chunk.bytes.size();
    } else {
      batch.gaps.push_back({.cause = GapCause::kOverload,
                            .error = TraceError::kLost,
                            .time = std::min(trace_until_, records_until_),
                            .cpu = chunk.cpu,
                            .tid = chunk.cpu == -1 ? chunk.tid : -1,
                            .bytes = chunk.bytes.size()});
    }
    return {};
  }

  // Fixes the order of the records that no later batch can precede.
  Result<> Release() {
    if (!trace_) {
      // More records of that very time would go behind those that are here, so they need not wait.
      queue_.Release(records_until_ == kEndOfTime ? kEndOfTime : PerfTime{records_until_.ns + 1});
      return {};
    }
    const std::size_t released = queue_.Release(records_until_);
    for (auto item = queue_.ready().end() - static_cast<std::ptrdiff_t>(released);
         item != queue_.ready().end(); ++item) {
      if (item->gap() != nullptr) continue;
      AUXREEL_TRY(trace_->LookAhead(recorded_->events[item->event], item->record()));
    }
    return {};
  }

  Result<> Advance() {
    AUXREEL_TRY(Release());
    Result<> delivered = trace_ ? DeliverWithTrace() : DeliverRecords();
    if (trace_) trace_->Pause(delivered_);
    tasks_.Forget(delivered_);
    return delivered;
  }

  Result<> DeliverRecords() {
    while (!queue_.ready().empty() && !dispatcher_.done()) AUXREEL_TRY(DeliverNext());
    return {};
  }

  Result<> DeliverWithTrace() {
    AUXREEL_TRY(trace_->Resume(records_until_));
    const PerfTime complete = std::min(records_until_, trace_until_);
    while (!queue_.ready().empty() && !dispatcher_.done()) {
      const PerfTime time = queue_.ready().front().time;
      AUXREEL_ASSIGN(const bool caught_up, trace_->DeliverBefore(std::min(time, complete)));
      if ((!caught_up || time > complete) && queue_.bytes() <= kMaxWaitingBytes) return {};
      AUXREEL_TRY(DeliverNext());
    }
    AUXREEL_TRY(trace_->DeliverBefore(complete));
    return trace_->DeliverLiveSnapshots();
  }

  Result<> DeliverNext() {
    const RecordQueue::Item& item = queue_.ready().front();
    delivered_ = std::max(delivered_, item.time);
    bool readable = true;
    if (const Gap* gap = item.gap()) {
      dispatcher_.OnGap(*gap);
    } else if (item.record().type() == PERF_RECORD_SAMPLE) {
      readable = samples_.OnSample(recorded_->events, item.event, item.record());
    } else if (item.record().type() == record_type::kCallchainDeferred) {
      readable = samples_.OnDeferredCallchain(recorded_->events, item.event, item.record());
    } else {
      readable = DeliverSideband(recorded_->events[item.event].attr, item.record());
    }
    if (!readable) ++dispatcher_.ledger().unreadable_records;
    queue_.PopReady();
    return trace_result_;
  }

  void DeliverSample(SampleEvent& event) {
    const Attr& attr = recorded_->events[event.event].attr;
    event.event = dispatcher_.IndexOfRecorded(event.event);
    if (trace_ && trace_result_) trace_result_ = trace_->OnDelivered(attr, event);
    if (!trace_ && !event.shares_record) {
      dispatcher_.ledger().trace_bytes += event.sample.aux.size();
      dispatcher_.ledger().undecoded_trace_bytes += event.sample.aux.size();
    }
    stacks_.Complete(*recorded_, attr, event);
    dispatcher_.OnRecordedSample(event);
  }

  bool DeliverSideband(const Attr& attr, Record record) {
    const auto sideband = ParseSideband(attr, record);
    if (!sideband) return false;
    if (trace_ && trace_result_) trace_result_ = trace_->OnDelivered(*sideband, record);
    dispatcher_.ledger().Count(*sideband);
    if (const auto gap = LossIn(*sideband)) {
      dispatcher_.OnGap(*gap);
      return true;
    }
    if (const auto* exit = std::get_if<ExitRecord>(&sideband->body)) samples_.OnExit(exit->tid);
    tasks_.Apply(*sideband);
    dispatcher_.OnSideband({*sideband, record});
    return true;
  }

  const DecodeOptions options_;
  ImageStore& images_;
  TaskTable& tasks_;
  EventDispatcher dispatcher_;
  std::shared_ptr<const Session> recorded_;
  SampleStacks stacks_;
  RecordQueue queue_;
  SampleDelivery samples_;
  std::unique_ptr<TraceDecoding> trace_;
  Result<> trace_result_;  // The first failure to read trace that a record called for.

  PerfTime records_until_;
  PerfTime trace_until_;
  PerfTime delivered_;
};

Pipeline::Pipeline(const DecodeOptions& options, ImageStore& images, TaskTable& tasks,
                   EventSink& sink, LossLedger& ledger)
    : stages_(std::make_unique<Stages>(options, images, tasks, sink, ledger)) {}

Pipeline::~Pipeline() = default;

Result<> Pipeline::Feed(Batch batch, TracePolicy policy) {
  return stages_->Feed(std::move(batch), policy);
}

Result<> Pipeline::Finish(const LossLedger& stored) { return stages_->Finish(stored); }

std::optional<std::string> Pipeline::Advice() const { return stages_->Advice(); }

std::uint64_t Pipeline::CountTurns() const { return stages_->CountTurns(); }

}  // namespace auxreel

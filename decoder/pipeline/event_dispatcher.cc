#include "decoder/pipeline/event_dispatcher.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

// A record's size has 16 bits. What the decoder adds to a full sample displaces its raw material.
// Returns whether anything had to go.
bool TrimToFit(const Attr& attr, SampleEvent& event) {
  Sample& sample = event.sample;
  const auto fits = [&] { return SampleSize(attr, sample) <= kMaxRecordSize; };
  if (fits()) return false;
  sample.aux = {};
  if (!fits()) sample.user_stack = {};
  if (!fits()) sample.branch_stack = {};
  while (!fits() && !sample.callchain.empty()) {
    sample.callchain = sample.callchain.first(sample.callchain.size() / 2);
    event.stack_cut = true;
  }
  return true;
}

}  // namespace

void EventDispatcher::Adopt(const Session& recorded) {
  EventTable events = std::move(session_.events);
  session_ = recorded;
  for (std::size_t i = 0; i < recorded.events.size(); ++i) {
    EventInfo event = recorded.events[i];
    if (i < indexes_.size()) {
      events.Rename(indexes_[i], event.name);
      for (const EventInstance& instance : event.instances)
        events.AddInstance(indexes_[i], instance);
      continue;
    }
    Attr& attr = event.attr;
    if (recorded.pt && !attr.Has(PERF_SAMPLE_IDENTIFIER)) {
      attr.sample_type |= PERF_SAMPLE_IDENTIFIER;
      keeps_records_ = false;
    }
    const bool carries_only_sideband =
        recorded.pt && (attr.type == recorded.pt->pmu_type ||
                        (attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY));
    if (carries_only_sideband) {
      // `perf script -F` wants a field in every attr, also in those that never have a sample.
      attr.sample_type |=
          PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_REGS_INTR;
    } else if (recorded.pt) {
      if (itrace_.add_callchain) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
      if (itrace_.add_branch_stack && !attr.Has(PERF_SAMPLE_BRANCH_STACK)) {
        attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
        attr.branch_sample_type |= PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_HW_INDEX;
      }
    }
    if (attr.sample_type != recorded.events[i].attr.sample_type) widened_.insert(events.size());
    indexes_.push_back(events.Add(std::move(event)));
  }
  session_.events = std::move(events);
}

void EventDispatcher::OnSideband(SidebandEvent event) {
  if (!keeps_records_) event.record = {};
  sink_.OnSideband(event);
}

bool EventDispatcher::StillFits(Record sample) const {
  if (widened_.empty()) return true;
  const auto owner = keeps_records_ ? session_.events.FindOwner(sample) : std::nullopt;
  return owner && !widened_.contains(*owner);
}

void EventDispatcher::OnRecordedSample(SampleEvent event) {
  if (event.record && !StillFits(event.record)) event.record = {};
  if (!event.record && TrimToFit(session_.events[event.event].attr, event)) {
    ++ledger_.trimmed_samples;
  }
  OnSample(event);
}

void EventDispatcher::OnBranches(BranchRun run) {
  for (auto rest = run.branches; !rest.empty(); rest = rest.subspan(run.branches.size())) {
    run.branches =
        rest.first(std::min(rest.size(), flushed_at_ + kSamplesPerFlush - ledger_.samples));
    sink_.OnBranches(run);
    Count(run.branches.size());
  }
}

void EventDispatcher::OnGap(const Gap& gap) {
  ledger_.Count(gap);
  const bool hidden = (gap.error == TraceError::kOverflow && itrace_.hide_overflow) ||
                      (gap.error == TraceError::kLost && itrace_.hide_lost);
  const bool is_loss = gap.error == TraceError::kNone ||
                       (gap.error == TraceError::kLost && gap.cause != GapCause::kNoPsb);
  if (!hidden && (is_loss || itrace_.errors)) sink_.OnGap(gap);
}

Result<> EventDispatcher::Flush() {
  flushed_at_ = ledger_.samples;
  if (result_) result_ = sink_.Flush();
  return result_;
}

Result<> EventDispatcher::Finish() {
  if (result_) result_ = sink_.Finish(ledger_);
  return result_;
}

}  // namespace auxreel

#include "kernel-iface/capture/batch_queue.h"

#include <algorithm>
#include <utility>

#include "proto/record/sideband.h"

namespace auxreel {
namespace {

constexpr std::int64_t kRecords = -1;
constexpr std::size_t kMaxHeldGaps = 4096;  // Further ones count as dropped records.

std::uint64_t SizeOf(const Batch& batch) {
  std::uint64_t size = batch.records.size();
  for (const AuxChunk& chunk : batch.trace) size += chunk.bytes.size();
  return size;
}

}  // namespace

void Prepend(Batch earlier, Batch& batch) {
  batch.records.insert(batch.records.begin(), earlier.records.begin(), earlier.records.end());
  batch.trace.insert(batch.trace.begin(), earlier.trace.begin(), earlier.trace.end());
  batch.gaps.insert(batch.gaps.begin(), earlier.gaps.begin(), earlier.gaps.end());
  if (!batch.session) batch.session = std::move(earlier.session);
  batch.snapshot |= earlier.snapshot;
}

void BatchQueue::Offer(Batch batch, bool may_drop) {
  const std::uint64_t size = SizeOf(batch);
  Count(&StageCounts::in, size);
  // A snapshot is what the recording is for, so it only has to find some room.
  const std::size_t queued = queue_.bytes();
  if (!may_drop || queued == 0 ||
      queued + (batch.snapshot ? 0 : size) + reserve_ <= queue_.capacity()) {
    Deliver(std::move(batch));
  } else {
    Shed(std::move(batch));
  }
}

void BatchQueue::Close(Batch batch) {
  Count(&StageCounts::in, SizeOf(batch));
  Deliver(std::move(batch));
  queue_.Close();
}

std::optional<Batch> BatchQueue::Take() {
  std::optional<Batch> batch = queue_.Pop();
  if (batch) Count(&StageCounts::out, SizeOf(*batch));
  return batch;
}

bool BatchQueue::TakeSidebandLoss() { return !shedding_ && std::exchange(sideband_lost_, false); }

StageCounts BatchQueue::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

void BatchQueue::Shed(Batch batch) {
  shedding_ = true;
  if (batch.session) held_.session = std::move(batch.session);
  held_.snapshot |= batch.snapshot;
  for (const Gap& gap : batch.gaps) {
    if (held_.gaps.size() < kMaxHeldGaps) {
      held_.gaps.push_back(gap);
    } else {
      ++Owed(kRecords, GapCause::kOverload).count;
    }
  }

  std::uint64_t dropped = 0;
  for (const AuxChunk& chunk : batch.trace) {
    Gap& gap = Owed(chunk.stream, GapCause::kOverload);
    gap.error = TraceError::kLost;
    gap.cpu = chunk.cpu;
    gap.tid = chunk.tid;
    gap.bytes += chunk.bytes.size();
    dropped += chunk.bytes.size();
    broken_streams_.insert(chunk.stream);
  }
  for (const Record record : Records(batch.records)) {
    const bool sideband = record.type() != PERF_RECORD_SAMPLE;
    if (sideband && held_.records.size() + record.size() <= reserve_) {
      Append(held_.records, record.bytes());
      continue;
    }
    dropped += record.size();
    sideband_lost_ |= sideband;
    if (record.type() != PERF_RECORD_LOST) {
      ++Owed(kRecords, GapCause::kOverload).count;
    } else if (const auto lost = ParseSideband(Attr(), record)) {
      Owed(kRecords, GapCause::kRingFull).count += std::get<LostRecord>(lost->body).count;
    }
  }
  Count(&StageCounts::dropped, dropped);
}

void BatchQueue::Deliver(Batch batch) {
  if (std::exchange(shedding_, false)) {
    Prepend(std::exchange(held_, {}), batch);
    for (const auto& [key, gap] : std::exchange(owed_, {})) batch.gaps.push_back(gap);
  }
  for (AuxChunk& chunk : batch.trace) chunk.after_loss |= broken_streams_.erase(chunk.stream) > 0;
  watermark_ = batch.records_until;
  // Only this thread adds, so a batch that is charged no more than the room that is left goes in.
  const std::size_t charge =
      std::min(SizeOf(batch) + sizeof batch, queue_.capacity() - queue_.bytes());
  queue_.Push(std::move(batch), charge);
}

Gap& BatchQueue::Owed(std::int64_t stream, GapCause cause) {
  return owed_.try_emplace({stream, cause}, Gap{.cause = cause, .time = watermark_}).first->second;
}

void BatchQueue::Count(std::uint64_t StageCounts::* counter, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  counts_.*counter += bytes;
}

}  // namespace auxreel

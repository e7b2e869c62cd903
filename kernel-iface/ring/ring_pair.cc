#include "kernel-iface/ring/ring_pair.h"

#include <algorithm>
#include <utility>

#include "proto/record/sideband.h"

namespace auxreel {
namespace {

std::optional<AuxRecord> AsAux(Record record) {
  if (record.type() != PERF_RECORD_AUX) return std::nullopt;
  const auto sideband = ParseSideband(Attr(), record);
  if (!sideband) return std::nullopt;
  return std::get<AuxRecord>(sideband->body);
}

}  // namespace

RingPair::RingPair(DataRing data, std::optional<AuxRing> aux, StreamLabel label, AuxMode mode)
    : data_(data), aux_(aux), label_(label), mode_(mode), stream_offset_(label.start) {
  if (label.start != 0) MarkLoss();
}

RingPair::Drained RingPair::DrainInto(Batch& batch, Tsc now) {
  // The AUX head is read first, because a record is published before the trace that it describes.
  const std::uint64_t head = aux_head();
  Drained drained;
  DrainRecords(batch, drained);
  if (!aux_ || mode_ != AuxMode::kStream) return drained;
  drained.aux_full = DrainTrace(head, batch, now) || drained.truncated;
  return drained;
}

bool RingPair::SnapshotInto(Batch& batch, Tsc now, const std::function<bool()>& publish_head) {
  if (!aux_) return true;
  const std::uint64_t head = aux_->head();
  const std::size_t capacity = aux_->capacity();
  const WrappedBytes window = aux_->Window(head);
  const std::size_t size = window.size();
  if (size == 0) return true;

  // The head is an offset, so it cannot show a whole lap. The newest bytes do: they go last.
  const std::size_t newest_size = std::min({size, capacity / 8, std::size_t{4096}});
  const WrappedBytes newest = aux_->At(head - newest_size, newest_size);
  const Bytes newest_before = newest.Copy();
  const TraceBytes copy(window.Copy());
  if (publish_head && (!publish_head() || newest.Copy() != newest_before)) return false;

  const std::size_t written = (aux_->head() - head) & (capacity - 1);
  const std::size_t kept = std::min(size, capacity - written);
  AddChunk(copy.Slice(size - kept, kept), size == capacity || kept < size, batch, now);
  return true;
}

void RingPair::MarkLoss() {
  if (aux_) truncations_.push_front(aux_->position());
}

void RingPair::DrainRecords(Batch& batch, Drained& drained) {
  Bytes& out = batch.records;
  const WrappedBytes unread = data_.Unread();
  const std::size_t start = out.size();
  unread.AppendTo(out);
  data_.Release(unread.size());

  std::size_t end = start;
  while (out.size() - end >= sizeof(perf_event_header)) {
    const Record record(out.data() + end);
    if (record.size() == 0 || record.size() % 8 != 0 || record.size() > out.size() - end) break;
    if (const auto aux = AsAux(record)) {
      drained.aux_flags |= aux->flags;
      if ((aux->flags & PERF_AUX_FLAG_TRUNCATED) != 0 && mode_ == AuxMode::kStream) {
        truncations_.push_back(aux->offset + aux->size);
        drained.truncated = true;
      }
    }
    end += record.size();
  }
  // An emulated program can write over its ring. Nothing after an unsound size can be found.
  if (end != out.size()) {
    batch.gaps.push_back({.cause = GapCause::kBadTrace, .cpu = label_.cpu, .tid = label_.tid});
  }
  out.resize(end);
  drained.records = ByteSpan(out).subspan(start);
}

// Returns whether trace may have been lost with no record to tell of it.
bool RingPair::DrainTrace(std::uint64_t head, Batch& batch, Tsc now) {
  const std::size_t capacity = aux_->capacity();
  const std::uint64_t tail = aux_->tail();
  const std::uint64_t start = aux_->position();
  const std::size_t size = std::min<std::uint64_t>(head - start, capacity);
  if (size == 0) return false;
  const TraceBytes copy(aux_->At(start, size).Copy());

  // A producer that keeps to the tail never gets here.
  if (const std::uint64_t latest = aux_->head(); latest - start > capacity) {
    aux_->Release(latest - start);
    std::erase_if(truncations_, [&](std::uint64_t position) { return position <= latest; });
    MarkLoss();
    return true;
  }
  aux_->Release(size);

  for (std::size_t done = 0; done < size;) {
    bool after_loss = false;
    for (; !truncations_.empty() && truncations_.front() <= start + done; after_loss = true) {
      truncations_.pop_front();
    }
    const std::size_t end =
        truncations_.empty() ? size : std::min(size, truncations_.front() - start);
    AddChunk(copy.Slice(done, end - done), after_loss, batch, now);
    done = end;
  }
  // With its head on the last free byte, perf_aux_output_begin() refuses a start, with no record.
  return aux_->head() - tail == capacity - 1;
}

void RingPair::AddChunk(TraceBytes bytes, bool after_loss, Batch& batch, Tsc now) {
  const std::uint64_t offset = std::exchange(stream_offset_, stream_offset_ + bytes.size());
  batch.trace.push_back({.stream = label_.stream,
                         .cpu = label_.cpu,
                         .tid = label_.tid,
                         .offset = offset,
                         .reference = now,
                         .after_loss = after_loss,
                         .bytes = std::move(bytes)});
}

}  // namespace auxreel

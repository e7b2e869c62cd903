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
  const bool streaming = aux_ && mode_ == AuxMode::kStream;
  Drained drained{.trace_bytes = streaming ? aux_->Unread().size() : 0};
  DrainRecords(batch, drained);
  if (!streaming) return drained;
  drained.aux_full = drained.truncated || drained.trace_bytes + 1 >= aux_->capacity();
  DrainTrace(drained.trace_bytes, batch, now);
  return drained;
}

void RingPair::SnapshotInto(Batch& batch, Tsc now) {
  if (!aux_) return;
  if (const WrappedBytes window = aux_->Window(); window.size() > 0) {
    AddChunk(window, false, batch, now);
  }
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

void RingPair::DrainTrace(std::size_t size, Batch& batch, Tsc now) {
  while (size > 0) {
    bool after_loss = false;
    while (!truncations_.empty() && truncations_.front() <= aux_->position()) {
      truncations_.pop_front();
      after_loss = true;
    }
    const std::size_t count =
        truncations_.empty() ? size : std::min(size, truncations_.front() - aux_->position());
    AddChunk(aux_->At(aux_->position(), count), after_loss, batch, now);
    aux_->Release(count);
    size -= count;
  }
}

void RingPair::AddChunk(const WrappedBytes& bytes, bool after_loss, Batch& batch, Tsc now) {
  Bytes copy;
  copy.reserve(bytes.size());
  bytes.AppendTo(copy);
  batch.trace.push_back({.stream = label_.stream,
                         .cpu = label_.cpu,
                         .tid = label_.tid,
                         .offset = stream_offset_,
                         .reference = now,
                         .after_loss = after_loss,
                         .bytes = TraceBytes(std::move(copy))});
  stream_offset_ += bytes.size();
}

}  // namespace auxreel

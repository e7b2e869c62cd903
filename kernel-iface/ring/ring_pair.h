#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "kernel-iface/ring/rings.h"
#include "proto/event/source.h"

namespace auxreel {

// What the chunks of one AUX area are labelled with.
struct StreamLabel {
  std::uint32_t stream = 0;
  std::int32_t cpu = -1;
  std::int32_t tid = -1;
  std::uint64_t start = 0;  // The stream offset of the area's first byte, if it follows another.
};

// A data ring and the AUX area beside it, emptied into batches. One thread at a time drains it.
// Beside that, one at a time may take snapshots of an overwrite area.
class RingPair {
 public:
  enum class AuxMode { kStream, kOverwrite };

  struct Drained {
    ByteSpan records;             // Those just added to the batch; valid until it next grows.
    std::uint64_t aux_flags = 0;  // Of all the AUX records among them.
    bool truncated = false;       // A record says that the producer stopped for lack of AUX space.
    bool aux_full = false;        // That, or the AUX area had no free byte before it was drained.
  };

  explicit RingPair(DataRing data, std::optional<AuxRing> aux = std::nullopt,
                    StreamLabel label = {}, AuxMode mode = AuxMode::kStream);

  // Moves all that is published into `batch`, except the trace of an overwrite area. Every record
  // that was written before a piece of trace comes in the same batch or an earlier one. Trace that
  // follows a truncation starts a chunk of its own, marked `after_loss`.
  Drained DrainInto(Batch& batch, Tsc now);

  [[nodiscard]] bool HasRecords() const { return data_.Unread().size() > 0; }

  // Copies the overwrite area up to its head, which must have just been published. The producer may
  // run on if `publish_head` makes it publish again: what it has written over meanwhile is left
  // out. False, and no chunk, if that fails or the producer has gone all the way round.
  bool SnapshotInto(Batch& batch, Tsc now, const std::function<bool()>& publish_head = {});

  [[nodiscard]] std::uint64_t aux_head() const { return aux_ ? aux_->head() : 0; }

  // Marks the next chunk `after_loss`, for a loss that no record tells of.
  void MarkLoss();

  // The stream offset after the last chunk.
  [[nodiscard]] std::uint64_t stream_offset() const { return stream_offset_; }

 private:
  void DrainRecords(Batch& batch, Drained& drained);
  bool DrainTrace(std::uint64_t head, Batch& batch, Tsc now);
  void AddChunk(TraceBytes bytes, bool after_loss, Batch& batch, Tsc now);

  DataRing data_;
  std::optional<AuxRing> aux_;
  StreamLabel label_;
  AuxMode mode_;
  std::uint64_t stream_offset_;
  std::deque<std::uint64_t> truncations_;  // AUX positions that the drain has yet to pass.
};

}  // namespace auxreel

#include "proto/event/source.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/file.h"
#include "base/units.h"

namespace auxreel {

TraceBytes::TraceBytes(Bytes bytes)
    : memory_(std::make_shared<const Bytes>(std::move(bytes))), size_(memory_->size()) {}

TraceBytes::TraceBytes(SharedFd file, std::uint64_t offset, std::uint64_t size)
    : file_(std::move(file)), offset_(offset), size_(size) {}

TraceBytes TraceBytes::Slice(std::uint64_t offset, std::uint64_t size) const {
  AUXREEL_CHECK(offset + size <= size_);
  TraceBytes slice = *this;
  slice.offset_ += offset;
  slice.size_ = size;
  return slice;
}

Result<> TraceBytes::Read(std::uint64_t offset, std::span<std::byte> out) const {
  AUXREEL_CHECK(offset + out.size() <= size_);
  if (out.empty()) return {};
  if (memory_) {
    std::copy_n(memory_->data() + offset_ + offset, out.size(), out.data());
    return {};
  }
  AUXREEL_ASSIGN(const std::size_t count, ReadAt(file_->get(), offset_ + offset, out));
  if (count == out.size()) return {};
  return Fail(ErrorKind::kDamaged, "the file shrank to {} bytes while it was being read",
              offset_ + offset + count);
}

Result<Bytes> TraceBytes::ReadAll() const {
  Bytes bytes(size_);
  AUXREEL_TRY(Read(0, bytes));
  return bytes;
}

void CountUndecoded(const Batch& batch, const Session& session, LossLedger& ledger) {
  for (const Record record : Records(batch.records)) {
    const std::uint32_t type = record.type();
    if (type == PERF_RECORD_SAMPLE) {
      ++ledger.samples;
    } else if (type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES ||
               type == PERF_RECORD_AUX || type == PERF_RECORD_THROTTLE) {
      const auto sideband = session.events.SidebandOf(record);
      if (!sideband) {
        ++ledger.unreadable_records;
        continue;
      }
      ledger.Count(*sideband);
      if (const auto gap = LossIn(*sideband)) ledger.Count(*gap);
    }
  }
  for (const AuxChunk& chunk : batch.trace) ledger.trace_bytes += chunk.bytes.size();
  for (const Gap& gap : batch.gaps) {
    ledger.Count(gap);
    ledger.trace_bytes += gap.bytes;
  }
}

std::string DescribeTriggers(const TriggerStatus& counts) {
  std::string snapshots = Counted(counts.snapshots, "snapshot");
  if (counts.incomplete != 0)
    snapshots += fmt::format(" ({} incomplete)", FormatCount(counts.incomplete));
  std::string text =
      fmt::format("{}: {}, {} suppressed, {} lost", Counted(counts.fired, "trigger"), snapshots,
                  FormatCount(counts.suppressed), FormatCount(counts.failed));
  if (counts.untimed != 0) text += fmt::format("; {} not timed", Counted(counts.untimed, "call"));
  return text;
}

}  // namespace auxreel

#include "proto/perfdata/backlog.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "proto/record/sample.h"

namespace auxreel {
namespace {

constexpr std::size_t kBlockSize = 64 << 10;
constexpr std::size_t kMaxOverlap = 8 << 20;
constexpr std::size_t kSortSize = 8 << 20;

}  // namespace

Result<> Backlog::AddInPlace(Record record, PerfTime time, const SharedFd& file,
                             std::uint64_t offset) {
  if (open_.file != file || open_.offset + open_.size != offset || open_.size >= kBlockSize) {
    AUXREEL_TRY(CloseBlock());
    open_ = {.file = file, .offset = offset};
  }
  Extend(record.size(), time);
  return {};
}

Result<> Backlog::Add(Record record, PerfTime time) {
  if (!spill_) {
    AUXREEL_ASSIGN(spill_, MakeTemporaryFile());
  }
  if (open_.file != spill_ || open_.size >= kBlockSize) {
    AUXREEL_TRY(CloseBlock());
    open_ = {.file = spill_, .offset = spill_size_};
  }
  Append(open_bytes_, record.bytes());
  Extend(record.size(), time);
  return {};
}

void Backlog::Extend(std::size_t size, PerfTime time) {
  open_.size += size;
  open_.oldest = std::min(open_.oldest, time);
  open_.newest = std::max(open_.newest, time);
}

Result<> Backlog::CloseBlock() {
  if (!open_bytes_.empty()) {
    AUXREEL_TRY(WriteTemporary(*spill_, spill_size_, open_bytes_));
    spill_size_ += open_bytes_.size();
    open_bytes_.clear();
  }
  if (open_.size > 0) blocks_.emplace(open_.oldest, open_);
  open_ = {};
  return {};
}

PerfTime Backlog::oldest() const {
  return blocks_.empty() ? open_.oldest : std::min(open_.oldest, blocks_.begin()->first);
}

Result<> Backlog::Read(const Block& block, Bytes& out) {
  const std::size_t start = out.size();
  out.resize(start + block.size);
  const std::span<std::byte> bytes = std::span(out).subspan(start);
  AUXREEL_TRY(TraceBytes(block.file, block.offset, block.size).Read(0, bytes));
  // Whoever gets these trusts their sizes, and a file can change between two readings.
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t size = Record(&bytes[at]).size();
    if (size == 0 || size % 8 != 0 || size > bytes.size() - at) {
      return Fail("the file changed at offset {} while it was being read", block.offset + at);
    }
    at += size;
  }
  if (block.file == spill_) {
    // Gives the disk space back, which an endless stream needs.
    fallocate(spill_->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(block.offset), static_cast<off_t>(block.size));
  }
  return {};
}

Result<> Backlog::TakeOldest(Bytes& out, const EventTable& events) {
  AUXREEL_TRY(CloseBlock());
  while (!overlapping_.empty() && overlapping_.begin()->first <= oldest()) {
    overlapping_bytes_ -= overlapping_.extract(overlapping_.begin()).mapped();
  }
  if (overlapping_bytes_ > kMaxOverlap && !blocks_.begin()->second.sorted)
    AUXREEL_TRY(Sort(events));

  const Block block = blocks_.extract(blocks_.begin()).mapped();
  overlapping_.emplace(block.newest, block.size);
  overlapping_bytes_ += block.size;
  return Read(block, out);
}

// For records in no order at all, whose blocks all overlap: rewrites them as long sorted runs.
Result<> Backlog::Sort(const EventTable& events) {
  Bytes run;
  for (const auto& [time, block] : std::exchange(blocks_, {})) {
    if (block.sorted) {
      blocks_.emplace(time, block);
      continue;
    }
    AUXREEL_TRY(Read(block, run));
    if (run.size() < kSortSize) continue;
    AUXREEL_TRY(AddSorted(run, events));
    run.clear();
  }
  return AddSorted(run, events);
}

Result<> Backlog::AddSorted(ByteSpan records, const EventTable& events) {
  std::vector<std::pair<PerfTime, Record>> order;
  for (const Record record : Records(records)) {
    const Attr& attr = events[events.FindOwner(record).value_or(0)].attr;
    order.emplace_back(ReadSampleId(attr, record).value_or(SampleId{}).time, record);
  }
  std::ranges::stable_sort(order, {}, &std::pair<PerfTime, Record>::first);
  for (const auto& [time, record] : order) {
    AUXREEL_TRY(Add(record, time));
    open_.sorted = true;
  }
  return CloseBlock();
}

}  // namespace auxreel

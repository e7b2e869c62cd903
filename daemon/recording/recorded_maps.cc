#include "daemon/recording/recorded_maps.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "decoder/program/image.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxLatestMaps = 1 << 16;

// Not by process, since a child inherits its maps without a record. The vdso of a 32-bit process is
// read from its memory, so there the place counts.
std::size_t HashOfFile(const MmapRecord& mapping) {
  const bool from_memory = mapping.path == kVdsoName && mapping.start <= UINT32_MAX;
  return std::hash<std::string>()(fmt::format("{} {} {} {}", mapping.inode,
                                              from_memory ? mapping.start : 0,
                                              from_memory ? mapping.size : 0, mapping.path));
}

}  // namespace

void RecordedMaps::Note(const Batch& batch) {
  if (batch.session) session_ = batch.session;
  for (const Record record : Records(batch.records)) {
    if (record.type() != PERF_RECORD_MMAP && record.type() != PERF_RECORD_MMAP2) continue;
    if (const auto sideband = session_->events.SidebandOf(record)) {
      Add(HashOfFile(std::get<MmapRecord>(sideband->body)));
    }
  }
}

void RecordedMaps::Add(std::size_t key) {
  if (latest_.size() == kMaxLatestMaps) older_ = std::exchange(latest_, {});
  latest_.insert(key);
}

bool RecordedMaps::Has(const MmapRecord& mapping) {
  const std::size_t key = HashOfFile(mapping);
  if (!latest_.contains(key) && !older_.contains(key)) return false;
  Add(key);
  return true;
}

bool RecordedMaps::sees_kernel() const {
  return session_ && std::ranges::any_of(session_->events, [](const EventInfo& event) {
           return !event.attr.exclude_kernel;
         });
}

}  // namespace auxreel

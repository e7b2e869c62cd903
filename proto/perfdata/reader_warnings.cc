#include "proto/perfdata/reader_warnings.h"

#include <algorithm>

namespace auxreel {
namespace {

// In the misc of LOST_SAMPLES: a filter that the user gave dropped them.
constexpr std::uint16_t kDroppedByFilter = 1 << 15;

}  // namespace

void ReaderWarnings::NoteSkipped(const FileEntry& entry) {
  Skipped& skipped = entry.kind == FileEntry::Kind::kUnknown ? unknown_ : orphans_;
  if (skipped.count++ > 0) return;
  skipped.first_offset = entry.stored.offset;
  skipped.first_type = entry.stored.header.type;
}

std::optional<Gap> ReaderWarnings::NoteSideband(const Attr& attr, Record record) {
  const Sideband sideband = *ParseSideband(attr, record);
  if (const auto* aux = std::get_if<AuxRecord>(&sideband.body)) {
    ++aux_records_;
    if ((aux->flags & PERF_AUX_FLAG_PARTIAL) != 0) ++partial_aux_;
    if ((aux->flags & PERF_AUX_FLAG_COLLISION) != 0) ++colliding_aux_;
  } else if (const auto* lost = std::get_if<LostRecord>(&sideband.body)) {
    told_as_lost_ += lost->count;
  } else if (const auto* total = std::get_if<LostSamplesRecord>(&sideband.body)) {
    if ((record.misc() & kDroppedByFilter) != 0) return Gap{};
    if (sideband.id.time.ns != 0 || (attr.read_format & PERF_FORMAT_LOST) == 0) return std::nullopt;
    const std::uint64_t told = std::min(total->count, told_as_lost_);
    told_as_lost_ -= told;
    return Gap{.cause = GapCause::kRingFull, .count = total->count - told};
  }
  return std::nullopt;
}

std::vector<std::string> ReaderWarnings::Describe() const {
  std::vector<std::string> lines;
  if (unknown_.count > 0) {
    lines.push_back(
        fmt::format("skipped {} record(s) of unknown type, the first of type {} at offset {}",
                    unknown_.count, unknown_.first_type, unknown_.first_offset));
  }
  if (orphans_.count > 0) {
    lines.push_back(
        fmt::format("skipped {} record(s) with the id of no event, the first at offset {}",
                    orphans_.count, orphans_.first_offset));
  }
  if (partial_aux_ > 0) {
    lines.push_back(fmt::format(
        "{} of {} AUX records are partial: the trace has holes, as when a virtual machine ran",
        partial_aux_, aux_records_));
  }
  if (colliding_aux_ > 0) {
    lines.push_back(fmt::format(
        "{} of {} AUX records tell of collisions: the tracer dropped some of its samples",
        colliding_aux_, aux_records_));
  }
  return lines;
}

}  // namespace auxreel

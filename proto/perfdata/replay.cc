#include "proto/perfdata/replay.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "proto/event/gap.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/backlog.h"
#include "proto/perfdata/reader.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

// In the misc of LOST_SAMPLES: a filter that the user gave dropped them.
constexpr std::uint16_t kDroppedByFilter = 1 << 15;

// Counts what is worth a word to the user in a recording, and is neither damage nor a gap. Owned by
// the reading thread.
class ReaderWarnings {
 public:
  void NoteSkipped(const FileEntry& entry);

  // For a kernel record other than a sample. When it ends, perf writes a LOST_SAMPLES record with
  // each event's total, most of which LOST records have told already. For one of those this gives
  // what is news, which may be a count of zero.
  std::optional<Gap> NoteSideband(const Attr& attr, Record record);

  [[nodiscard]] std::vector<std::string> Describe() const;

 private:
  struct Skipped {
    std::uint64_t count = 0;
    std::uint64_t first_offset = 0;
    std::uint32_t first_type = 0;
  };

  Skipped unknown_;
  Skipped orphans_;
  std::uint64_t told_as_lost_ = 0;
  std::uint64_t aux_records_ = 0;
  std::uint64_t partial_aux_ = 0;
  std::uint64_t colliding_aux_ = 0;
};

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

constexpr std::size_t kBatchSize = 256 << 10;
constexpr std::size_t kBatchGaps = 4096;

// Our consumer holds records until a round lets them go. Past this much, the backlog does.
constexpr std::size_t kMaxRoundSize = 4 << 20;

class Replay final : public ReplaySource {
 public:
  Replay(std::unique_ptr<PerfDataReader> reader, SharedFd stop)
      : reader_(std::move(reader)), stop_(std::move(stop)) {}

  // Reads up to the first thing that happened.
  Result<> ReadPreamble() {
    while (!ended_ && in_preamble_) AUXREEL_TRY(Step());
    if (ended_ && reader_->session()->events.size() == 0) AUXREEL_TRY(reader_->Verdict());
    Publish();
    if (const std::string_view tracer = OtherTracerName(*published_.session); !tracer.empty()) {
      notices_.push_back(
          fmt::format("{} holds {} trace, which is kept but not decoded", reader_->name(), tracer));
    }
    return {};
  }

  Result<std::optional<Batch>> Next() override {
    if (finished_) {
      if (!stopping_) AUXREEL_TRY(reader_->Verdict());
      return std::nullopt;
    }
    AUXREEL_TRY(Fill());
    finished_ = ended_ && backlog_.oldest() == kEndOfTime;
    if (finished_) ReportWarnings();

    Batch batch = std::exchange(batch_, {});
    batch.trace = reader_->TakeTrace();
    batch.trigger = NextTrigger();
    batch.records_until = delivered_until_ = std::min(watermark_, backlog_.oldest());
    batch.trace_until = kEndOfTime;
    delivered_bytes_ += batch.records.size();
    for (const AuxChunk& chunk : batch.trace) delivered_bytes_ += chunk.bytes.size();
    Publish();
    if (published_.session != delivered_session_) {
      batch.session = delivered_session_ = published_.session;
    }
    return batch;
  }

  void Stop() override {
    stopping_ = true;
    eventfd_write(stop_->get(), 1);
  }

  [[nodiscard]] SourceStatus Status() const override { return Get(&Published::status); }
  [[nodiscard]] Progress progress() const override { return Get(&Published::progress); }
  [[nodiscard]] std::shared_ptr<const Session> session() const override {
    return Get(&Published::session);
  }
  [[nodiscard]] std::vector<Attachment> attachments() const override {
    return Get(&Published::attachments);
  }

  void ListenForAttachments(std::function<void(const Attachment&)> listener) override {
    std::ranges::for_each(attachments(), listener);
    listeners_.push_back(std::move(listener));
  }

  std::vector<std::string> TakeNotices() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(notices_, {});
  }

 private:
  // What other threads may ask for.
  struct Published {
    std::shared_ptr<const Session> session;
    std::vector<Attachment> attachments;
    SourceStatus status;
    Progress progress;
  };

  template <typename T>
  [[nodiscard]] T Get(T Published::* member) const {
    const std::lock_guard lock(mutex_);
    return published_.*member;
  }

  std::optional<Trigger> NextTrigger() {
    const std::vector<Attachment>& attachments = reader_->attachments();
    while (attachments_seen_ < attachments.size()) {
      const Attachment& attachment = attachments[attachments_seen_++];
      if (attachment.kind() != OwnKind::kTrigger) continue;
      return ParseTrigger(attachment.ReadAll().value_or(Bytes()));
    }
    return std::nullopt;
  }

  void Publish() {
    const std::vector<Attachment>& attachments = reader_->attachments();
    for (const auto& listener : listeners_) {
      std::ranges::for_each(std::span(attachments).subspan(published_.attachments.size()),
                            listener);
    }
    const std::lock_guard lock(mutex_);
    published_.session = reader_->session();
    published_.attachments.insert(published_.attachments.end(),
                                  attachments.begin() + std::ssize(published_.attachments),
                                  attachments.end());
    published_.status.bytes = {.in = delivered_bytes_, .out = delivered_bytes_};
    published_.status.stored_losses = reader_->stored_totals();
    published_.progress = {reader_->bytes_read(), reader_->total_bytes()};
  }

  Result<> Fill() {
    batch_.records.reserve(kBatchSize + kMaxRecordSize);
    const std::uint64_t start = reader_->bytes_read();
    while (batch_.records.size() < kBatchSize && batch_.gaps.size() < kBatchGaps) {
      if (const PerfTime oldest = backlog_.oldest(); oldest <= watermark_ && oldest != kEndOfTime) {
        AUXREEL_TRY(backlog_.TakeOldest(batch_.records, published_.session->events));
        continue;
      }
      // A batch ends with its round, since a record without a time must not overtake that round.
      if (ended_ || watermark_ > delivered_until_) break;
      const bool has_news = !batch_.records.empty() || !batch_.gaps.empty() || !delivered_session_;
      if (has_news && reader_->stream().MayWait()) break;
      // While the backlog fills there is nothing to deliver, but progress to show.
      if (reader_->bytes_read() - start > kMaxRoundSize) break;
      AUXREEL_TRY(Step());
    }
    // A small batch may be held for long, and must not hold a large buffer.
    if (batch_.records.size() < kBatchSize / 2) batch_.records.shrink_to_fit();
    return {};
  }

  Result<> Step() {
    const FileEntry* entry = nullptr;
    if (!stopping_.load(std::memory_order_relaxed)) {
      AUXREEL_ASSIGN(entry, reader_->Next());
    }
    if (entry == nullptr) {
      ended_ = true;
      watermark_ = kEndOfTime;
      return {};
    }
    switch (entry->kind) {
      case FileEntry::Kind::kKernel:
        in_preamble_ = false;
        return Take(*entry);
      case FileEntry::Kind::kGap:
        in_preamble_ = false;
        batch_.gaps.push_back(entry->gap);
        break;
      case FileEntry::Kind::kTool:
        if (entry->stored.header.type == record_type::kFinishedRound) EndRound();
        if (entry->stored.header.type == record_type::kFinishedInit) in_preamble_ = false;
        break;
      case FileEntry::Kind::kUnknown:
      case FileEntry::Kind::kOrphan:
        warnings_.NoteSkipped(*entry);
        break;
      default:
        break;
    }
    return {};
  }

  Result<> Take(const FileEntry& entry) {
    if (entry.record.type() != PERF_RECORD_SAMPLE) {
      if (auto gap = warnings_.NoteSideband(reader_->AttrOf(entry), entry.record)) {
        gap->time = newest_;
        if (gap->count > 0) batch_.gaps.push_back(*gap);
        return {};
      }
    }
    if (entry.time.ns != 0 && entry.time != kEndOfTime) {
      newest_ = std::max(newest_, entry.time);
      round_size_ += entry.record.size();
      if (round_size_ > kMaxRoundSize && entry.time > watermark_) {
        const ByteInput& input = reader_->stream().input();
        return input.seekable() && !entry.stored.inflated && !reader_->layout().swapped
                   ? backlog_.AddInPlace(entry.record, entry.time, input.file(),
                                         entry.stored.offset)
                   : backlog_.Add(entry.record, entry.time);
      }
    }
    batch_.records.insert(batch_.records.end(), entry.record.bytes().begin(),
                          entry.record.bytes().end());
    return {};
  }

  // Nothing after a marker is older than the newest record before the previous one.
  void EndRound() {
    if (reader_->has_parts()) return;  // Its other files go back in time.
    watermark_ = std::exchange(newest_before_marker_, newest_);
    round_size_ = 0;
  }

  void ReportWarnings() {
    const std::lock_guard lock(mutex_);
    for (const std::string& line : warnings_.Describe()) {
      notices_.push_back(reader_->name() + ": " + line);
    }
  }

  std::unique_ptr<PerfDataReader> reader_;
  SharedFd stop_;
  std::atomic<bool> stopping_ = false;

  Batch batch_;
  Backlog backlog_;
  bool in_preamble_ = true;
  bool ended_ = false;     // The reader has.
  bool finished_ = false;  // And the last batch is out.
  std::shared_ptr<const Session> delivered_session_;
  std::size_t attachments_seen_ = 0;
  std::vector<std::function<void(const Attachment&)>> listeners_;
  std::uint64_t delivered_bytes_ = 0;
  ReaderWarnings warnings_;

  PerfTime newest_;
  PerfTime newest_before_marker_;
  PerfTime watermark_;
  PerfTime delivered_until_;
  std::uint64_t round_size_ = 0;

  mutable std::mutex mutex_;
  Published published_;
  std::vector<std::string> notices_;
};

Result<std::unique_ptr<ReplaySource>> Start(const auto& open_reader) {
  const auto stop = std::make_shared<const UniqueFd>(eventfd(0, EFD_CLOEXEC));
  if (!*stop) return FailErrno("cannot make an eventfd");
  AUXREEL_ASSIGN(auto reader, open_reader(stop));
  auto replay = std::make_unique<Replay>(std::move(reader), stop);
  AUXREEL_TRY(replay->ReadPreamble());
  return replay;
}

}  // namespace

Result<std::unique_ptr<ReplaySource>> ReplaySource::Open(const std::string& path) {
  return Start([&](const SharedFd& stop) { return PerfDataReader::Open(path, stop); });
}

Result<std::unique_ptr<ReplaySource>> ReplaySource::Open(UniqueFd fd, std::string name) {
  return Start([&](const SharedFd& stop) {
    return PerfDataReader::Open(std::move(fd), std::move(name), stop);
  });
}

}  // namespace auxreel

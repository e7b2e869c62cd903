#include "proto/perfdata/writer.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/check.h"
#include "proto/perfdata/attrs.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/features.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/output_file.h"
#include "proto/perfdata/record_output.h"
#include "proto/perfdata/session_records.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

constexpr perf_event_header kRound{record_type::kFinishedRound, 0, sizeof(perf_event_header)};
constexpr perf_event_header kFinishedInit{record_type::kFinishedInit, 0, sizeof(perf_event_header)};

template <typename T>
ByteSpan BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// The ids of all events and then the attr table, for a place at `offset` in the file.
Bytes LayOutAttrs(const EventTable& events, std::uint64_t offset, FileHeader& header) {
  Bytes bytes;
  Bytes table;
  for (const EventInfo& event : events) {
    AppendPortableAttr(event.attr, table);
    AppendValue(table, FileSection{offset + bytes.size(), event.instances.size() * 8});
    for (const EventInstance& instance : event.instances) AppendValue(bytes, instance.id);
  }
  header.attr_entry_size = kPortableAttrSize + sizeof(FileSection);
  header.attrs = {offset + bytes.size(), table.size()};
  Append(bytes, table);
  return bytes;
}

// The table of sections and then their content, for a place at `offset` in the file.
Bytes LayOutFeatures(const std::map<unsigned, Bytes>& sections, std::uint64_t offset,
                     FileHeader& header) {
  Bytes table;
  Bytes content;
  offset += sections.size() * sizeof(FileSection);
  for (const auto& [bit, section] : sections) {
    header.Set(bit);
    AppendValue(table, FileSection{offset + content.size(), section.size()});
    Append(content, section);
  }
  Append(table, content);
  return table;
}

// A reader takes a FINISHED_ROUND for a watermark: nothing is to come that is older than the newest
// record before the previous one.
class Rounds {
 public:
  void Saw(PerfTime time) {
    if (time != kEndOfTime) newest_ = std::max(newest_, time);
  }

  // Whether to write a marker, given that no record to come is older than `until`.
  bool End(PerfTime until) {
    if (watermark_ == newest_ || until < next_watermark_) return false;
    watermark_ = std::exchange(next_watermark_, newest_);
    return true;
  }

 private:
  PerfTime newest_;
  PerfTime watermark_;
  PerfTime next_watermark_;
};

class Writer final : public PerfDataWriter {
 public:
  Writer(ByteSink& sink, OutputFile* file, const WriterOptions& options)
      : file_(file), out_(sink, options.zstd_level, seekable() ? sizeof header_ : 0) {}
  Writer(std::unique_ptr<OutputFile> file, const WriterOptions& options)
      : Writer(*file, file.get(), options) {
    own_file_ = std::move(file);
  }

  Result<> WriteBatch(const Batch& batch) override {
    if (batch.session) AUXREEL_TRY(SetSession(*batch.session));
    for (const Record record : Records(batch.records)) Note(record);
    if (session_ && HasBranchCounters(session_->events)) {
      AUXREEL_TRY(WriteRecords(WithoutBranchCounters(session_->events, batch.records)));
    } else {
      AUXREEL_TRY(WriteRecords(batch.records));
    }
    for (const Gap& gap : batch.gaps) AUXREEL_TRY(WriteGap(gap));
    for (const AuxChunk& chunk : batch.trace) AUXREEL_TRY(WriteTrace(chunk));
    if (rounds_.End(batch.records_until)) out_.Write(BytesOf(kRound));
    return Flush();
  }

  Result<> SetSession(const Session& session) override {
    if (session_) {
      WriteUpdate(session);
    } else if (seekable()) {
      StartFile(session);
    } else {
      StartPipe(session);
    }
    session_ = session;
    return out_.status();
  }

  Result<> WriteRecords(ByteSpan records) override {
    AUXREEL_CHECK(session_ || records.empty());
    out_.WriteKernelRecords(records);
    round_is_open_ = round_is_open_ || !records.empty();
    return out_.status();
  }

  Result<> WriteTrace(const AuxChunk& chunk) override {
    AUXREEL_CHECK(session_.has_value());
    const std::uint64_t size = chunk.bytes.size();
    if (size == 0) return out_.status();
    if (seekable()) trace_index_.push_back({out_.NextOffset(), kAuxtraceRecordSize});
    scratch_.clear();
    AppendAuxtraceHeader({chunk, size}, scratch_);
    out_.Write(scratch_);
    constexpr std::size_t kStep = 256 << 10;
    for (std::uint64_t offset = 0; offset < size && out_.status(); offset += kStep) {
      scratch_.resize(std::min(kStep, size - offset));
      out_.Check(chunk.bytes.Read(offset, scratch_));
      out_.Write(scratch_);
    }
    out_.Write(Bytes(AlignUp(size, 8) - size));
    return out_.status();
  }

  Result<> WriteGap(const Gap& gap) override {
    AUXREEL_CHECK(session_.has_value());
    Bytes records;
    AppendGap(*session_, gap, records);
    out_.Write(records);
    rounds_.Saw(gap.time);
    round_is_open_ = true;
    return out_.status();
  }

  Result<> WriteAttachment(OwnKind kind, ByteSpan payload) override {
    return Attach(kind, payload.size(), [&](std::uint64_t offset, std::span<std::byte> piece) {
      std::ranges::copy(payload.subspan(offset, piece.size()), piece.begin());
      return Result<>();
    });
  }

  Result<> WriteAttachment(const Attachment& attachment) override {
    return Attach(attachment.kind(), attachment.size(),
                  [&](std::uint64_t offset, std::span<std::byte> piece) {
                    return attachment.Read(offset, piece);
                  });
  }

  void AddBuildId(const FileBuildId& build_id) override {
    if (!build_ids_.try_emplace({build_id.path, build_id.id}, build_id).second || !session_) return;
    // Here and now, since a pipe has no list at its end, and a file that is cut has lost it.
    Bytes record;
    AppendBuildId(record_type::kBuildId, build_id, record);
    WriteDescription(record);
  }

  Result<> EndRound() override {
    if (std::exchange(round_is_open_, false)) {
      Bytes markers;
      AppendEndOfRound(markers);
      out_.Write(markers);
    }
    return out_.status();
  }

  Result<> Flush() override {
    out_.Flush();
    return out_.status();
  }

  Result<> Finish(const LossLedger& totals) override {
    if (!session_) return {};  // It never started, so what is at the path stays.
    Bytes marker;
    AppendEndMarker(totals, marker);
    out_.Write(marker);
    if (seekable()) WriteClosingSections();
    out_.Flush();
    if (file_ && out_.status()) out_.Check(file_->End());
    // Last, so that a header never points at what a full disk kept us from writing.
    if (seekable() && out_.status()) out_.Check(file_->WriteHead(BytesOf(header_)));
    if (own_file_ && out_.status()) out_.Check(own_file_->Commit());
    return out_.status();
  }

 private:
  [[nodiscard]] bool seekable() const { return file_ && file_->regular(); }

  void StartPipe(const Session& session) {
    Bytes preamble = PipePreamble(session);
    if (const auto compression = out_.DescribeCompression()) {
      RecordBuilder record(preamble, record_type::kFeature);
      record.Put(std::uint64_t{feature::kCompressed});
      record.PutBytes(*compression);
    }
    out_.Write(preamble);
  }

  void StartFile(const Session& session) {
    first_attrs_ = LayOutAttrs(session.events, sizeof header_, header_);
    header_.data.offset = sizeof header_ + first_attrs_.size();
    out_.Check(file_->WriteHead(BytesOf(header_)));
    Bytes start = first_attrs_;
    AppendStartMarker(session, start);
    out_.Write(start);
    WriteUpdate(session);
    out_.Write(BytesOf(kFinishedInit));
    out_.Flush();
  }

  void WriteUpdate(const Session& session) {
    const Session* known = session_ ? &*session_ : nullptr;
    Bytes records;
    AppendDescription(known, session, records);
    WriteDescription(records);
    records.clear();
    AppendBufferSetup(known, session, records);
    out_.Write(records);
  }

  void WriteDescription(ByteSpan records) {
    if (!seekable() || records.empty()) return out_.Write(records);
    // A file that is cut loses its closing sections, and perf allows no such records in its data.
    Bytes wrapped;
    AppendOwnRecords(OwnKind::kSession, records, wrapped);
    out_.Write(wrapped);
  }

  void Note(Record record) {
    const auto event = session_->events.FindOwner(record);
    if (!event) return;
    const Attr& attr = session_->events[*event].attr;
    const PerfTime time = ReadSampleId(attr, record).value_or(SampleId{}).time;
    rounds_.Saw(time);
    if (record.type() == PERF_RECORD_SAMPLE && time.ns != 0) {
      sample_times_ = {std::min(sample_times_[0], time), std::max(sample_times_[1], time)};
    } else if (record.type() == PERF_RECORD_MMAP2) {
      if (const auto sideband = ParseSideband(attr, record)) {
        NoteMapping(std::get<MmapRecord>(sideband->body), sideband->cpu_mode);
      }
    }
  }

  void NoteMapping(const MmapRecord& map, std::uint16_t cpu_mode) {
    if (map.build_id.size == 0) return;
    constexpr std::string_view kKernel = "[kernel.kallsyms]";  // Its map adds a symbol's name.
    const std::string_view path = map.path.starts_with(kKernel) ? kKernel : map.path;
    const FileBuildId file{.path = std::string(path), .id = map.build_id, .cpu_mode = cpu_mode};
    build_ids_.try_emplace({file.path, file.id}, file);
  }

  Result<> Attach(OwnKind kind, std::uint64_t size, const auto& read) {
    AUXREEL_CHECK(session_ && kind >= OwnKind::kFirstAttachment);
    if (seekable()) AppendValue(attachment_index_, out_.NextOffset());
    std::uint64_t offset = 0;
    do {
      scratch_.resize(std::min(kOwnPieceSize, size - offset));
      out_.Check(read(offset, std::span(scratch_)));
      Bytes record;
      AppendOwnPiece({kind, size, offset, scratch_}, record);
      out_.Write(record);
      offset += scratch_.size();
    } while (offset < size && out_.status());
    return out_.status();
  }

  std::map<unsigned, Bytes> GatherFeatures() {
    for (const FileBuildId& file : session_->build_ids) build_ids_.erase({file.path, file.id});
    for (const auto& [key, file] : build_ids_) session_->build_ids.push_back(file);
    std::map<unsigned, Bytes> sections = WriteFeatures(*session_);
    if (session_->pt || !session_->other_auxtrace_info.empty()) {
      AppendValue(sections[feature::kAuxtrace], std::uint64_t{trace_index_.size()});
      Append(sections[feature::kAuxtrace], std::as_bytes(std::span(trace_index_)));
    }
    if (sample_times_[0] <= sample_times_[1]) {
      AppendValue(sections[feature::kSampleTime] = {}, sample_times_);
    }
    if (const auto compression = out_.DescribeCompression()) {
      sections[feature::kCompressed] = *compression;
    }
    return sections;
  }

  void WriteClosingSections() {
    // A record rather than a feature, because `perf inject` crashes on a feature that it lacks.
    AppendValue(attachment_index_, out_.NextOffset());
    Bytes index;
    AppendOwnRecords(OwnKind::kIndex, attachment_index_, index);
    out_.Write(index);
    header_.data.size = out_.NextOffset() - header_.data.offset;
    out_.Write(LayOutFeatures(GatherFeatures(), out_.NextOffset(), header_));
    FileHeader unchanged;
    if (LayOutAttrs(session_->events, sizeof header_, unchanged) != first_attrs_) {
      out_.Write(LayOutAttrs(session_->events, out_.NextOffset(), header_));
    }
  }

  OutputFile* file_;
  std::unique_ptr<OutputFile> own_file_;
  FileHeader header_;
  RecordOutput out_;
  std::optional<Session> session_;
  Rounds rounds_;
  bool round_is_open_ = false;
  Bytes scratch_;

  // For a file's closing sections.
  Bytes first_attrs_;
  std::vector<FileSection> trace_index_;
  Bytes attachment_index_;
  // Containers put different files at one path.
  std::map<std::pair<std::string, BuildId>, FileBuildId> build_ids_;
  std::array<PerfTime, 2> sample_times_{kEndOfTime, PerfTime{}};  // The first and the last.
};

}  // namespace

Result<std::unique_ptr<PerfDataWriter>> PerfDataWriter::Create(const std::string& path,
                                                               const WriterOptions& options) {
  AUXREEL_ASSIGN(auto file, OutputFile::Open(path, {.live = true, .recording = true}));
  return std::make_unique<Writer>(std::move(file), options);
}

std::unique_ptr<PerfDataWriter> PerfDataWriter::To(OutputFile& file, const WriterOptions& options) {
  return std::make_unique<Writer>(file, &file, options);
}

std::unique_ptr<PerfDataWriter> PerfDataWriter::ToFile(UniqueFd file, const std::string& name,
                                                       const WriterOptions& options) {
  return std::make_unique<Writer>(OutputFile::Adopt(std::move(file), name), options);
}

std::unique_ptr<PerfDataWriter> PerfDataWriter::ToSink(ByteSink& sink,
                                                       const WriterOptions& options) {
  return std::make_unique<Writer>(sink, nullptr, options);
}

Bytes PipePreamble(const Session& session) {
  Bytes out;
  AppendValue(out, std::array{kPerfMagic, kPipeHeaderSize});
  AppendStartMarker(session, out);
  AppendDescription(nullptr, session, out);
  AppendBufferSetup(nullptr, session, out);
  AppendValue(out, kFinishedInit);
  return out;
}

Bytes PipeSessionUpdate(const Session& known, const Session& session) {
  Bytes out;
  AppendDescription(&known, session, out);
  AppendBufferSetup(&known, session, out);
  return out;
}

}  // namespace auxreel

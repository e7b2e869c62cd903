#include "proto/perfdata/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

#include "base/byte_cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/byte_order.h"
#include "proto/perfdata/markers.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

using Kind = FileEntry::Kind;

// For what has to be held in memory: tracing data, and the attachments of a pipe.
constexpr std::uint64_t kMaxPayload = 256 << 20;

Result<UniqueFd> OpenRecording(const std::string& path) {
  if (path == "-" && isatty(STDIN_FILENO) != 0) {
    return Fail("standard input is a terminal.\nPipe a recording in, or name a file.");
  }
  Result<UniqueFd> fd =
      path == "-" ? UniqueFd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) : OpenFile(path, O_RDONLY);
  if (fd && *fd) return fd;
  Failure failure = fd ? FailErrno("cannot open {}", path) : Failure(fd.error());
  failure.value().message += failure.value().errnum == EACCES
                                 ? ".\nRecordings have mode 0600: read it as the user who made it."
                                 : ".\nName a recording from `auxreel capture` or `perf record`.";
  return failure;
}

RecordStream DataOf(const FileLayout& layout, ByteInput input) {
  if (layout.header.is_pipe()) return {std::move(input), layout.swapped};
  const FileSection& data = layout.header.data;
  return {input.At(data.offset), layout.swapped,
          data.size == 0 ? RecordStream::kToTheEnd : data.offset + data.size};
}

// We never write in the other byte order.
std::optional<OwnPiece> OwnPieceOf(const StoredRecord& record, bool swapped) {
  return swapped ? std::nullopt : ParseOwnRecord(Record(record.bytes.data()));
}

}  // namespace

PerfDataReader::PerfDataReader(std::string name, const FileLayout& layout, ByteInput input)
    : name_(std::move(name)),
      layout_(layout),
      stream_(DataOf(layout, std::move(input))),
      session_(layout.swapped),
      total_bytes_(stream_.input().size()) {}

Result<std::unique_ptr<PerfDataReader>> PerfDataReader::Open(const std::string& path,
                                                             SharedFd stop) {
  const bool is_directory = path != "-" && OpenFile(path, O_PATH | O_DIRECTORY);
  if (const auto data = is_directory ? OpenFile(path + "/data", O_PATH) : UniqueFd();
      !data && data.error().errnum == ENOENT) {
    return Fail(
        "{} is a folder without a file named `data`, so it is not a recording.\n"
        "Name a perf.data file, or a folder from `perf record --threads` or `--kcore`.",
        path);
  }
  AUXREEL_ASSIGN(UniqueFd fd, OpenRecording(is_directory ? path + "/data" : path));
  AUXREEL_ASSIGN(auto reader,
                 Open(std::move(fd), path == "-" ? "standard input" : path, std::move(stop)));
  if (is_directory || (path != "-" && reader->layout_.header.Has(feature::kDirFormat))) {
    const std::string parent = std::filesystem::path(path).parent_path();
    AUXREEL_TRY(reader->FindParts(is_directory ? path : parent.empty() ? "." : parent));
  }
  return reader;
}

Result<std::unique_ptr<PerfDataReader>> PerfDataReader::Open(UniqueFd fd, std::string name,
                                                             SharedFd stop) {
  Result<ByteInput> input = ByteInput::Open(std::move(fd), std::move(stop));
  if (!input) return WithContext(input.error(), name);
  const Result<FileLayout> layout = ReadFileHeader(*input);
  if (!layout) return WithContext(layout.error(), name);
  std::unique_ptr<PerfDataReader> reader(
      new PerfDataReader(std::move(name), *layout, *std::move(input)));
  if (!layout->header.is_pipe()) {
    if (const Result<> read = reader->ReadSections(); !read) {
      return WithContext(read.error(), reader->name_);
    }
  }
  return reader;
}

Result<> PerfDataReader::ReadSections() {
  const FileHeader& header = layout_.header;
  const ByteInput& input = stream_.input();
  // If the data is cut, so is all behind it, and the offset of the cut is the one to tell.
  const bool data_is_whole = header.data.size != 0 && header.data.EndsWithin(input.size());
  Result<> attrs = ReadAttrTable(input, layout_, session_);
  if (!attrs && header.attrs.offset < header.data.offset) return attrs;
  if (!data_is_whole) return {};

  const Result<> features = ReadFeatureSections(input, layout_, session_);
  has_closing_sections_ = attrs && features;
  AUXREEL_TRY(Tolerate(features ? attrs : features));
  return header.Has(feature::kAuxtrace) ? ListTrace(header.data.offset) : Result<>();
}

Result<> PerfDataReader::FindParts(const std::string& directory) {
  std::map<std::uint64_t, std::string, std::greater<>> parts;
  if (const auto listed = OpenFile(directory, O_RDONLY | O_DIRECTORY); !listed) {
    return SystemFailure(listed.error().errnum, "cannot list " + directory);
  }
  for (const std::string& name : ListFolder(directory)) {
    constexpr std::string_view kPrefix = "data.";
    if (!name.starts_with(kPrefix)) continue;
    const auto number = ParseUnsigned(name.substr(kPrefix.size()), 10);
    if (!number) continue;
    const std::string path = std::filesystem::path(directory) / name;
    const UniqueFd part = OpenFile(path, O_PATH).value_or(UniqueFd());
    if (struct stat status{}; fstat(part.get(), &status) == 0 && S_ISREG(status.st_mode)) {
      parts[*number] = path;
      total_bytes_ += static_cast<std::uint64_t>(status.st_size);
    }
  }
  for (const auto& [number, path] : parts) parts_.push_back(path);
  if (parts.empty() ? layout_.header.Has(feature::kDirFormat)
                    : parts.begin()->first != parts.size() - 1) {
    NoteDamage("some of the files data.0, data.1 and so on are missing from " + directory);
  }
  return {};
}

Result<> PerfDataReader::OpenNextPart() {
  parts_done_ += stream_.input().size();
  part_name_ = std::filesystem::path(parts_.back()).filename();
  AUXREEL_ASSIGN(UniqueFd fd, OpenRecording(parts_.back()));
  parts_.pop_back();
  AUXREEL_ASSIGN(ByteInput input, ByteInput::Open(std::move(fd)));
  stream_ = RecordStream(std::move(input), layout_.swapped);
  return {};
}

Result<const FileEntry*> PerfDataReader::Next() {
  while (!ended_) {
    Result<bool> found = stream_.Next(entry_.stored);
    if (found && *found) {
      Result<> interpreted = Interpret();
      if (interpreted) return &entry_;
      found = Failure(std::move(interpreted).error());
    }
    if (found) {
      CheckEnding();
    } else if (found.error().kind != ErrorKind::kDamaged) {
      return WithContext(found.error(), name_);
    } else if (!stream_.input().stopped()) {
      NoteDamage(found.error().message);
    }
    ended_ = parts_.empty();
    if (!ended_) AUXREEL_TRY(OpenNextPart());
  }
  return nullptr;
}

void PerfDataReader::CheckEnding() {
  const ByteInput& input = stream_.input();
  if (!part_name_.empty() || input.stopped()) return;
  const std::uint64_t offset =
      input.seekable() ? std::min(input.offset(), input.size()) : input.offset();
  if (!layout_.header.is_pipe() && layout_.header.data.size == 0) {
    NoteDamage(
        fmt::format("it is cut short at offset {}: the recording was never finished", offset));
  } else if (ours_ && !saw_end_marker_) {
    NoteDamage(fmt::format("it is cut short at offset {}, before its end marker", offset));
  } else if (!input.damage().empty()) {
    NoteDamage(fmt::format("it is cut short or damaged at offset {}: {}", offset, input.damage()));
  } else if (session_.current().events.size() == 0 && layout_.header.is_pipe() && !ours_) {
    NoteDamage(fmt::format("it is cut short at offset {}, before its first event", offset));
  }
}

Result<> PerfDataReader::Interpret() {
  const std::uint32_t type = entry_.stored.header.type;
  entry_.own.reset();
  if (std::exchange(echo_follows_, false) &&
      (type == PERF_RECORD_LOST || type == record_type::kAuxtraceError)) {
    entry_.kind = Kind::kEcho;
  } else if (type > 0 && type <= record_type::kCallchainDeferred) {
    entry_.kind = InterpretKernelRecord();
  } else if (record_type::NameOf(type).empty()) {
    entry_.kind = Kind::kUnknown;
  } else {
    AUXREEL_ASSIGN(entry_.kind, InterpretToolRecord());
  }
  if (entry_.kind == Kind::kDamaged) {
    NoteDamage(fmt::format("a length or count in the {} record at offset {} does not fit it",
                           record_type::NameOf(type), entry_.stored.offset));
  }
  return {};
}

Kind PerfDataReader::InterpretKernelRecord() {
  const StoredRecord& stored = entry_.stored;
  const EventTable& events = session_.current().events;
  Record record(stored.bytes.data());
  if (layout_.swapped || reinterpret_cast<std::uintptr_t>(stored.bytes.data()) % 8 != 0) {
    aligned_.assign(stored.bytes.begin(), stored.bytes.end());
    Store(aligned_.data(), stored.header);
    record = Record(aligned_.data());
  }

  std::optional<std::size_t> event;
  if (events.size() == 1) {
    event = 0;
  } else if (events.size() > 1) {
    const auto id = ReadEventId(events[0].attr, record);
    if (!id) return Kind::kDamaged;
    event = events.FindId(layout_.swapped ? ByteSwap(*id) : *id);
  }
  if (!event) return Kind::kOrphan;

  const Attr& attr = events[*event].attr;
  if (layout_.swapped) SwapRecordBody(attr, aligned_);
  if (record.type() == PERF_RECORD_SAMPLE) {
    const Result<Sample> sample = ParseSample(attr, record);
    if (!sample) return Kind::kDamaged;
    entry_.time = sample->time;
  } else {
    const Result<Sideband> sideband = ParseSideband(attr, record);
    if (!sideband) return Kind::kDamaged;
    entry_.time = sideband->id.time;
  }
  entry_.record = record;
  entry_.event = *event;
  return Kind::kKernel;
}

Result<Kind> PerfDataReader::InterpretToolRecord() {
  StoredRecord& stored = entry_.stored;
  // Reading a payload or spooling moves the input's buffer.
  aligned_.assign(stored.bytes.begin(), stored.bytes.end());
  stored.bytes = aligned_;

  Bytes payload;
  switch (stored.header.type) {
    case record_type::kOwn: {
      entry_.own = OwnPieceOf(stored, layout_.swapped);
      if (!entry_.own) return Kind::kTool;
      AUXREEL_ASSIGN(const bool sound, InterpretOwnRecord(*entry_.own));
      if (!sound) return Kind::kDamaged;
      return echo_follows_ ? Kind::kGap : Kind::kTool;
    }
    case record_type::kAuxtraceError: {
      const auto gap = ReadAuxtraceError(stored.body(), layout_.swapped);
      entry_.gap = gap.value_or(Gap{});
      return gap ? Kind::kGap : Kind::kDamaged;
    }
    case record_type::kAuxtraceInfo:
      if (stored.inflated) return Kind::kDamaged;
      AUXREEL_TRY(ListTrace(stored.payload_offset()));
      break;
    case record_type::kAuxtrace:
      return ReadAuxtraceHeader(stored.body(), layout_.swapped, ours_) ? Kind::kTool
                                                                       : Kind::kDamaged;
    case record_type::kTracingData: {
      if (stored.payload_size > kMaxPayload) return Kind::kDamaged;
      AUXREEL_ASSIGN(payload, stream_.ReadPayload());
      break;
    }
    default:
      break;
  }
  return session_.AddRecord(stored, payload) ? Kind::kTool : Kind::kDamaged;
}

Result<bool> PerfDataReader::InterpretOwnRecord(const OwnPiece& piece) {
  switch (piece.kind) {
    case OwnKind::kStart:
      ours_ = true;
      session_.SetEmulated(ReadStartMarker(piece.bytes).emulated);
      AUXREEL_TRY(ListAttachments());
      return true;
    case OwnKind::kEnd:
      saw_end_marker_ = true;
      stored_totals_ = ReadEndMarker(piece.bytes);
      return true;
    case OwnKind::kGap:
      if (const auto gap = ReadGap(piece.bytes)) {
        entry_.gap = *gap;
        echo_follows_ = true;
      }
      return true;
    case OwnKind::kEventIndex:
      return session_.ExpectEvent(piece.bytes);
    case OwnKind::kSession:
      if (has_closing_sections_) return true;
      return GatherPayload(piece) &&
             (!piece.last() || session_.AddDescription(std::exchange(own_payload_, {})));
    default:
      if (piece.kind < OwnKind::kFirstAttachment || attachments_listed_) return true;
      if (!GatherPayload(piece)) return false;
      if (piece.last()) {
        Bytes records;
        AppendOwnRecords(piece.kind, std::exchange(own_payload_, {}), records);
        attachments_.emplace_back(piece.kind, piece.total_size, TraceBytes(std::move(records)));
      }
      return true;
  }
}

bool PerfDataReader::GatherPayload(const OwnPiece& piece) {
  if (piece.offset == 0) own_payload_.clear();
  if (piece.offset != own_payload_.size() || piece.total_size > kMaxPayload) return false;
  Append(own_payload_, piece.bytes);
  return true;
}

// The file's own index would save little, since skimming seeks past the trace; and it is missing
// from a cut file, of another layout in simpleperf's, and may be partial.
Result<> PerfDataReader::ListTrace(std::uint64_t from) {
  if (std::exchange(trace_listed_, true)) return {};
  AUXREEL_TRY(stream_.input().Spool());
  if (part_name_.empty()) total_bytes_ = std::max(total_bytes_, stream_.input().size());
  AUXREEL_TRY(Skim(from, true));
  return ours_ ? ListAttachments() : Result<>();
}

Result<> PerfDataReader::ListAttachments() {
  if (!stream_.input().seekable() || std::exchange(attachments_listed_, true)) return {};
  const std::optional<Bytes> index = ReadAttachmentIndex();
  if (!index) return Skim(stream_.input().offset(), false);
  // Each starts after the one before, or a small index could list a large attachment without end.
  std::uint64_t covered = 0;
  for (ByteCursor in(*index); in.rest().size() >= 8;) {
    const auto offset = in.Read<std::uint64_t>();
    if (offset < covered) continue;
    const auto payload = PayloadAt(offset);
    covered = offset + OwnRecordsSize(payload ? payload->size() : 0);
    AddAttachment(payload);
  }
  return {};
}

std::optional<Bytes> PerfDataReader::ReadAttachmentIndex() const {
  if (!has_closing_sections_) return std::nullopt;
  const auto last_word = ReadSection(stream_.input(), {stream_.end() - 8, 8}, "the data");
  const auto index = last_word ? PayloadAt(Load<std::uint64_t>(last_word->data())) : std::nullopt;
  if (!index || index->kind() != OwnKind::kIndex || index->size() > kMaxPayload)
    return std::nullopt;
  Result<Bytes> offsets = index->ReadAll();
  return offsets ? std::optional(*std::move(offsets)) : std::nullopt;
}

std::optional<Attachment> PerfDataReader::PayloadAt(std::uint64_t offset) const {
  const ByteInput& input = stream_.input();
  if (offset >= input.size()) return std::nullopt;
  const auto bytes =
      ReadSection(input, {offset, std::min(kMaxRecordSize, input.size() - offset)}, "");
  auto record = bytes ? FrontRecord(*bytes, layout_.swapped) : std::nullopt;
  if (!record) return std::nullopt;
  record->offset = offset;
  return PayloadOf(*record);
}

Result<> PerfDataReader::Skim(std::uint64_t from, bool for_trace) {
  RecordStream stream = stream_.SkimFrom(from);
  StoredRecord record;
  bool ours = ours_;
  Truncations truncations;
  while (true) {
    const Result<bool> found = stream.Next(record);
    // Next() will come to the same damage, and tell of it.
    if (!found && found.error().kind != ErrorKind::kDamaged) return Failure(found.error());
    if (!found || !*found) break;
    if (!for_trace) {
      AddAttachment(PayloadOf(record));
    } else if (record.header.type == record_type::kAuxtrace) {
      AddChunk(record, ours);
    } else if (record.header.type == PERF_RECORD_AUX) {
      if (!ours && !layout_.swapped) truncations.Note(session_.current().events, record.bytes);
    } else if (record.header.type == record_type::kAuxtraceInfo) {
      std::ignore = session_.AddRecord(record);
    } else if (const auto own = OwnPieceOf(record, layout_.swapped)) {
      ours = ours || own->kind == OwnKind::kStart;
    }
  }
  trace_ = truncations.Split(std::move(trace_));
  return {};
}

void PerfDataReader::AddChunk(const StoredRecord& record, bool ours) {
  auto header = ReadAuxtraceHeader(record.body(), layout_.swapped, ours);
  if (!header) return;
  // Of a chunk that is cut, the part that is there decodes.
  const ByteInput& input = stream_.input();
  const std::uint64_t size = std::min(header->size, input.size() - record.payload_offset());
  header->chunk.bytes = TraceBytes(input.file(), record.payload_offset(), size);
  if (size > 0) trace_.push_back(std::move(header->chunk));
}

std::optional<Attachment> PerfDataReader::PayloadOf(const StoredRecord& first) const {
  const auto piece = OwnPieceOf(first, layout_.swapped);
  if (!piece || piece->offset != 0) return std::nullopt;
  const FileSection place{first.offset, OwnRecordsSize(piece->total_size)};
  if (!place.EndsWithin(stream_.input().size())) return std::nullopt;
  return Attachment(piece->kind, piece->total_size,
                    TraceBytes(stream_.input().file(), place.offset, place.size));
}

void PerfDataReader::AddAttachment(const std::optional<Attachment>& payload) {
  if (payload && payload->kind() >= OwnKind::kFirstAttachment) attachments_.push_back(*payload);
}

Result<> PerfDataReader::Tolerate(const Result<>& result) {
  if (result || result.error().kind != ErrorKind::kDamaged) return result;
  NoteDamage(result.error().message);
  return {};
}

void PerfDataReader::NoteDamage(const std::string& message) {
  constexpr std::size_t kNamed = 3;
  ++damage_count_;
  // The latest is always named: it may be the one that ended the reading.
  if (damage_.size() == kNamed) damage_.pop_back();
  damage_.push_back(part_name_.empty() ? message : part_name_ + ": " + message);
}

Result<> PerfDataReader::Verdict() const {
  if (damage_.empty()) return {};
  std::string message = fmt::to_string(fmt::join(damage_, "; "));
  if (damage_count_ > damage_.size()) message += fmt::format(" ({} faults in all)", damage_count_);
  return Fail(ErrorKind::kDamaged,
              "{}: {}.\nAll that is sound was read. `auxreel decode FILE --format perf -o NEW` "
              "makes a whole file of it.",
              name_, message);
}

}  // namespace auxreel

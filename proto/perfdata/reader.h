#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/event/events.h"
#include "proto/event/source.h"
#include "proto/perfdata/attachment.h"
#include "proto/perfdata/file_layout.h"
#include "proto/perfdata/record_stream.h"
#include "proto/perfdata/session_records.h"

namespace auxreel {

// One record of a perf.data, and what the reader made of it.
struct FileEntry {
  enum class Kind {
    kKernel,   // `record`, `event` and `time` are set.
    kTool,     // Written by perf or by us. What it says of the session has been taken in.
    kGap,      // A tool's record that tells of `gap`.
    kEcho,     // Says for perf what the entry before said.
    kUnknown,  // Of a type that we do not know.
    kOrphan,   // A kernel record with the id of no event.
    kDamaged,  // Its fields overrun it.
  };

  Kind kind = Kind::kTool;
  StoredRecord stored;
  Record record;  // It parses.
  std::size_t event = 0;
  PerfTime time;
  Gap gap;
  std::optional<OwnPiece> own;
};

// Reads a perf.data of any format and byte order, in the order of writing. Reads on past damage
// where it can, and tells of it at the end. Owned by one thread.
class PerfDataReader {
 public:
  // A file, a directory, a FIFO, or "-". For `stop`, see ByteInput::Open().
  static Result<std::unique_ptr<PerfDataReader>> Open(const std::string& path, SharedFd stop = {});
  static Result<std::unique_ptr<PerfDataReader>> Open(UniqueFd fd, std::string name, SharedFd stop);

  // Null at the end. The entry is valid until the next call.
  Result<const FileEntry*> Next();

  // After the end: an error of kind kDamaged if anything was cut short or damaged.
  [[nodiscard]] Result<> Verdict() const;

  // Chunks of raw trace, each given once. All of them are listed as soon as it is known that there
  // are any, which for a pipe means reading it to its end.
  std::vector<AuxChunk> TakeTrace() { return std::exchange(trace_, {}); }

  [[nodiscard]] std::shared_ptr<const Session> session() { return session_.Snapshot(); }
  [[nodiscard]] const Attr& AttrOf(const FileEntry& entry) const {
    return session_.current().events[entry.event].attr;
  }
  [[nodiscard]] const std::vector<Attachment>& attachments() const { return attachments_; }
  [[nodiscard]] bool ours() const { return ours_; }

  // What the end marker says, once it has been read.
  [[nodiscard]] const LossLedger& stored_totals() const { return stored_totals_; }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const FileLayout& layout() const { return layout_; }

  // A directory's records lie in several files, of which this is the one being read.
  [[nodiscard]] const RecordStream& stream() const { return stream_; }
  [[nodiscard]] bool has_parts() const { return !parts_.empty() || !part_name_.empty(); }
  [[nodiscard]] const std::string& part_name() const { return part_name_; }
  [[nodiscard]] std::uint64_t bytes_read() const { return parts_done_ + stream_.input().offset(); }
  [[nodiscard]] std::uint64_t total_bytes() const { return total_bytes_; }

 private:
  PerfDataReader(std::string name, const FileLayout& layout, ByteInput input);

  Result<> ReadSections();
  Result<> FindParts(const std::string& directory);
  Result<> OpenNextPart();
  void CheckEnding();

  Result<> Interpret();
  FileEntry::Kind InterpretKernelRecord();
  Result<FileEntry::Kind> InterpretToolRecord();
  Result<bool> InterpretOwnRecord(const OwnPiece& piece);
  bool GatherPayload(const OwnPiece& piece);

  Result<> ListTrace(std::uint64_t from);
  Result<> ListAttachments();
  Result<> Skim(std::uint64_t from, bool for_trace);
  void AddChunk(const StoredRecord& record, bool ours);
  void AddAttachment(const std::optional<Attachment>& payload);
  [[nodiscard]] std::optional<Bytes> ReadAttachmentIndex() const;

  // That of our own records in a file, if they start here and are all there.
  [[nodiscard]] std::optional<Attachment> PayloadAt(std::uint64_t offset) const;
  [[nodiscard]] std::optional<Attachment> PayloadOf(const StoredRecord& first) const;

  // Keeps an error of kind kDamaged for the verdict, and passes any other on.
  Result<> Tolerate(const Result<>& result);
  void NoteDamage(const std::string& message);

  std::string name_;
  FileLayout layout_;
  RecordStream stream_;
  SessionBuilder session_;
  FileEntry entry_;
  Bytes aligned_;  // A native copy of the record, where the stored one will not do.
  bool ended_ = false;

  std::vector<std::string> parts_;  // Still to be read, last first.
  std::string part_name_;
  std::uint64_t parts_done_ = 0;
  std::uint64_t total_bytes_ = 0;

  bool ours_ = false;
  bool has_closing_sections_ = false;
  bool echo_follows_ = false;
  Bytes own_payload_;
  bool saw_end_marker_ = false;
  LossLedger stored_totals_;

  bool trace_listed_ = false;
  bool attachments_listed_ = false;
  std::vector<AuxChunk> trace_;
  std::vector<Attachment> attachments_;

  std::vector<std::string> damage_;  // The first few.
  std::uint64_t damage_count_ = 0;
};

}  // namespace auxreel

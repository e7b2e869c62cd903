#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/file.h"
#include "base/result.h"
#include "proto/event/events.h"
#include "proto/event/source.h"
#include "proto/perfdata/attachment.h"
#include "proto/perfdata/markers.h"

namespace auxreel {

class OutputFile;

struct WriterOptions {
  int zstd_level = 0;  // Above zero: -z, which compresses records and leaves raw trace as it is.
};

// Writes a perf.data that perf 6.1 reads, and that we read up to its last whole record wherever it
// is cut. After a failure every call gives the same error. Owned by one thread.
class PerfDataWriter {
 public:
  // File format, or pipe format for standard output, a FIFO or a device. The caller commits `file`,
  // which must outlive the writer.
  static std::unique_ptr<PerfDataWriter> To(OutputFile& file, const WriterOptions& options = {});

  // The same for a live file at `path`, which Finish() commits.
  static Result<std::unique_ptr<PerfDataWriter>> Create(const std::string& path,
                                                        const WriterOptions& options = {});

  // A seekable file in `file`, which is empty and open for writing. Messages call it `name`.
  static std::unique_ptr<PerfDataWriter> ToFile(UniqueFd file, const std::string& name,
                                                const WriterOptions& options = {});

  // Pipe format, for tests. Each Write() to `sink` is of whole records, raw trace aside.
  static std::unique_ptr<PerfDataWriter> ToSink(ByteSink& sink, const WriterOptions& options = {});

  virtual ~PerfDataWriter() = default;

  // For a recorder: all that the batch holds, a round where its watermark allows one, and a flush.
  virtual Result<> WriteBatch(const Batch& batch) = 0;

  // Comes first, and again when the session has grown; writes only what is new. A stream without
  // raw trace must come without `pt` and `other_auxtrace_info`, or readers will wait for its end.
  virtual Result<> SetSession(const Session& session) = 0;

  // Whole kernel records. A large buffer goes to the output as it is, without a copy.
  virtual Result<> WriteRecords(ByteSpan records) = 0;

  // We read a chunk that ends at any byte. perf needs it to end between packets, as the kernel's
  // do.
  virtual Result<> WriteTrace(const AuxChunk& chunk) = 0;

  virtual Result<> WriteGap(const Gap& gap) = 0;

  virtual Result<> WriteAttachment(OwnKind kind, ByteSpan payload) = 0;
  virtual Result<> WriteAttachment(const Attachment& attachment) = 0;

  // For the file's list of build ids, beside those of the session. WriteBatch() adds those that it
  // finds in MMAP2 records.
  virtual void AddBuildId(const FileBuildId& build_id) = 0;

  // For a caller that writes in time order: lets a reader deliver all that has been written.
  virtual Result<> EndRound() = 0;

  // Hands all that has been written to the sink or the kernel.
  virtual Result<> Flush() = 0;

  // Writes the end marker and a file's closing sections. Without it, the output reads as cut short.
  virtual Result<> Finish(const LossLedger& totals) = 0;
};

// For streams that share one writer's buffers, and that each begin, lose data and end on their own.
// markers.h has what WriteGap(), EndRound() and Finish() write.

// All that a pipe-format writer sends for `session` before the first kernel record.
Bytes PipePreamble(const Session& session);

// What a stream that has been told of `known` must hear to know `session`.
Bytes PipeSessionUpdate(const Session& known, const Session& session);

}  // namespace auxreel

// Batches, where they come from (the kernel, the emulator or a file), and where a Run
// (recorder/run.h) takes them (the Reader, the raw copy, the flight recorder, a daemon's
// recording).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/event/gap.h"
#include "proto/event/loss_ledger.h"
#include "proto/event/session.h"
#include "proto/event/trigger.h"
#include "proto/record/time.h"

namespace auxreel {

// Trace bytes, in memory or still in a file. Copies share the bytes. Thread-safe.
class TraceBytes {
 public:
  TraceBytes() = default;
  explicit TraceBytes(Bytes bytes);
  TraceBytes(SharedFd file, std::uint64_t offset, std::uint64_t size);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] TraceBytes Slice(std::uint64_t offset, std::uint64_t size) const;

  // Fills `out` with the bytes from `offset` on.
  [[nodiscard]] Result<> Read(std::uint64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] Result<Bytes> ReadAll() const;

 private:
  std::shared_ptr<const Bytes> memory_;
  SharedFd file_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
};

// A piece of one AUX buffer. It continues the stream's previous chunk at any byte, except in a
// snapshot recording, where it may overlap it.
struct AuxChunk {
  std::uint32_t stream = 0;  // One for each buffer: AUXTRACE's idx.
  std::int32_t cpu = -1;     // -1 for a thread's buffer.
  std::int32_t tid = -1;
  std::uint64_t offset = 0;  // In the stream.
  Tsc reference;             // The TSC when it was drained.
  bool after_loss = false;   // We dropped the bytes before it: decoding resumes at a PSB.
  TraceBytes bytes;
};

// What a source yields.
struct Batch {
  // Set in the first batch, and again whenever it has grown.
  std::shared_ptr<const Session> session;

  // Kernel records (see Records), in any order across rings. Those without a time take effect in
  // the order of arrival.
  Bytes records;

  std::vector<AuxChunk> trace;

  // Losses that no kernel record tells of. LOST and truncated AUX records are not repeated here.
  std::vector<Gap> gaps;

  // Watermarks that no later batch has a record, or any stream's trace, older than this. A file
  // lists all its trace in its first batch and gives kEndOfTime, since chunks are read only on
  // demand.
  PerfTime records_until;
  PerfTime trace_until;

  // Answers Source::Snapshot(): `trace` is all that the overwrite rings held, which may be nothing.
  bool snapshot = false;

  // From a flight recorder: this fired, and the window that it kept follows.
  std::optional<Trigger> trigger;
};

// Enters a batch that is stored raw. A pipeline enters the same as it delivers each event.
void CountUndecoded(const Batch& batch, const Session& session, LossLedger& ledger);

// in = out + dropped, at every stage, once nothing is under way.
struct StageCounts {
  std::uint64_t in = 0;
  std::uint64_t out = 0;
  std::uint64_t dropped = 0;
};

// fired = snapshots + suppressed + failed, once nothing is under way.
struct TriggerStatus {
  bool armed = false;  // Every probe is live.
  std::uint64_t fired = 0;
  std::uint64_t snapshots = 0;
  std::uint64_t suppressed = 0;
  std::uint64_t failed = 0;      // Their snapshots could not be written.
  std::uint64_t incomplete = 0;  // Of the snapshots, those that lack some of their window.
  std::uint64_t untimed = 0;     // Watched calls whose start or end was not seen.
};

// "2 triggers: 1 snapshot, 1 suppressed, 0 lost".
std::string DescribeTriggers(const TriggerStatus& counts);

struct SourceStatus {
  StageCounts bytes;               // Of records and trace, from the rings to Next().
  std::uint64_t queued_bytes = 0;  // Waiting for Next().
  std::uint64_t sweeps = 0;        // Of the kernel's rings, for tests to wait on.
  std::optional<int> exit_status;  // Of a command that the source ran, as a shell reports it.
  std::optional<TriggerStatus> triggers;  // Of a flight recorder: see Input::Status().
  LossLedger stored_losses;               // Of a file: its end marker's, once that has been read.
};

// One thread calls Next(); any thread may call the rest.
class Source {
 public:
  virtual ~Source() = default;

  // Waits for a batch; a live source yields one, empty or not, at every sweep. Nothing at the end.
  // After an error of kind kDamaged, all that could be read has been yielded.
  virtual Result<std::optional<Batch>> Next() = 0;

  // Ends the recording. Next() still yields the tail.
  virtual void Stop() = 0;

  // Copies out the overwrite rings, in a recording that has them.
  virtual void Snapshot() {}

  // Stops and restarts the events, for a duty cycle. Side-band records go on.
  virtual void SetPaused(bool /*paused*/) {}

  [[nodiscard]] virtual SourceStatus Status() const = 0;

  // Things that the user should know and that are no failure, each given once.
  virtual std::vector<std::string> TakeNotices() { return {}; }
};

// Owned by the thread that pumps its Run. `source` is the source's status at that moment: how far
// behind the sink is, and what losses a file's writer has stored.
class BatchSink {
 public:
  virtual ~BatchSink() = default;

  // After a failure, no further batch comes.
  virtual Result<> OnBatch(Batch batch, const SourceStatus& source) = 0;

  // Writes the tail. Called exactly once, also after a failure: `outcome` is then the sink's own
  // error, or the source's. Fails only if the tail could not be written.
  virtual Result<> Finish(const Result<>& outcome, const SourceStatus& source) = 0;

  // Things that the user should know and that are no failure, each given once.
  virtual std::vector<std::string> TakeNotices() { return {}; }
};

}  // namespace auxreel

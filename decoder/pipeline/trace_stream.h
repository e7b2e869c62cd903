#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "decoder/pipeline/trace_buffer.h"
#include "decoder/pipeline/workers.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/state.h"

namespace auxreel {

// What the streams of one recording share.
struct SharedStreamState {
  const pt::Config& config;
  const TaskTable& tasks;
  Workers& workers;
  PerfTime known_until;            // Of side-band records.
  std::size_t active = 1;          // How many streams have bytes to decode.
  std::vector<pt::Decoded> spare;  // Output buffers, to be used again.
  bool live = false;
  std::uint64_t jobs_made = 0;

  void Recycle(pt::Decoded buffer);
};

// Cuts one stream into jobs, and hands out their results in order. With several workers it runs
// jobs ahead from later PSBs, and keeps a result only if the job before it ended in the state that
// it assumed, so the output is that of one decoder running straight through. Owned by the
// pipeline's thread.
class TraceStream {
 public:
  enum class Outcome {
    kDecoded,
    kBreak,         // What follows does not continue what came before.
    kNeedsRecords,  // More side-band records must come first.
    kNeedsBytes,
  };

  TraceStream(SharedStreamState& shared, const CpuTimeline* timeline)
      : shared_(shared), timeline_(timeline) {}
  TraceStream(const TraceStream&) = delete;
  TraceStream& operator=(const TraceStream&) = delete;
  ~TraceStream() { DropJobs(); }

  // Replaces `out` with the next events.
  Result<Outcome> Next(pt::Decoded& out);

  // With kNeedsRecords: no event to come is earlier, and none comes until the records up to here
  // are known.
  [[nodiscard]] PerfTime earliest() const;

  [[nodiscard]] TraceBuffer& buffer() { return buffer_; }
  void set_owner(pt::Thread owner) { owner_ = owner; }

 private:
  Result<> AddJob(std::uint64_t from, std::optional<std::uint64_t> join_offset);
  Result<> RunAhead();
  void Prepare(Job& job);
  bool Join(Job& job);
  void OnInputUsedUp(const Job& job);
  void DropJobs();
  [[nodiscard]] bool Splits() const;

  SharedStreamState& shared_;
  const CpuTimeline* timeline_;
  pt::Thread owner_;
  TraceBuffer buffer_;
  pt::State state_;  // After the events that were handed out.
  std::deque<std::unique_ptr<Job>> jobs_;
  bool at_break_ = true;
  std::optional<std::uint64_t> starved_at_;  // The buffer's version.
  std::size_t least_input_ = 0;  // Grows while a packet waits for more of what follows it.
  std::optional<PerfTime> blocked_at_;
};

}  // namespace auxreel

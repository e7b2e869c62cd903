#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "proto/event/source.h"
#include "proto/perfdata/replay.h"
#include "tests/support/bytes.h"

// Made-up recordings, and all that a replay of one yields.
namespace auxreel::test {

inline constexpr std::uint64_t kFirstId = 11;

// One event, cpu-clock, with call chains.
Session SamplingSession();

// The same, with intel_pt as a second event.
Session TracingSession();

// A sample of the first event, of about 64 bytes and 8 more for each of `frames`.
void AddSample(std::uint64_t time, Bytes& out, std::size_t frames = 1);

Bytes Counting(std::size_t size, std::size_t first = 0);

struct Replayed {
  Result<> verdict;
  std::shared_ptr<const Session> session;
  Bytes records;
  std::vector<std::uint64_t> times;  // Of the samples, as they came.
  std::vector<AuxChunk> trace;
  std::vector<Gap> gaps;
  std::vector<Attachment> attachments;
  std::string notices;

  std::size_t late_records = 0;  // Older than an earlier batch's watermark.
  std::size_t late_chunks = 0;   // After the first batch.
  std::size_t most_held = 0;     // The bytes that a consumer had to hold, to sort them.

  [[nodiscard]] std::string message() const { return verdict ? "" : verdict.error().message; }
};

Replayed Replay(Result<std::unique_ptr<ReplaySource>> source);
Replayed ReplayFile(const std::string& path);

// From a file that holds them, or through a socket.
Replayed ReplayBytes(ByteSpan bytes);
Replayed ReplayPiped(ByteSpan bytes);

Bytes Slurp(const std::string& path);

}  // namespace auxreel::test

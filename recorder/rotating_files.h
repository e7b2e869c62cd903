// Keeps a recording's decoded events in compressed perf.data files that each stand alone, and
// removes the oldest to stay within a size. A full disk costs events, which are counted, and never
// the recording. Owned by the recording's thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/unique_fd.h"
#include "decoder/output/encoder.h"
#include "decoder/reader.h"
#include "proto/event/source.h"

namespace auxreel {

struct Rotation {
  std::string folder;
  std::uint64_t file_bytes = 0;
  std::uint64_t total_bytes = 0;
};

class RotatingFiles final : private ByteSink {
 public:
  static Result<std::unique_ptr<RotatingFiles>> Open(const Rotation& rotation, Reader& reader);

  [[nodiscard]] EventSink& sink() const { return *encoder_; }

  // Call after sink().Flush(): writes what has waited for a second.
  void Tick();
  void Close();

  [[nodiscard]] StageCounts counts() const { return counts_; }  // Of samples.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // The problem, once for each failed try.
  std::optional<std::string> TakeError() { return std::exchange(error_, std::nullopt); }

 private:
  using Clock = std::chrono::steady_clock;

  struct File {
    std::string path;
    std::uint64_t size = 0;
  };

  RotatingFiles(Rotation rotation, Reader& reader);

  Result<> Write(ByteSpan bytes) override;
  Result<> StartFile();
  Result<> WriteFrame();
  void WritePending();
  void GiveUpForNow(const Error& error);

  const Rotation rotation_;
  const LossLedger& ledger_;
  LossLedger before_file_;
  std::unique_ptr<Encoder> encoder_;
  std::deque<File> files_;  // Oldest first. The last is the open one, if any is.
  std::uint64_t serial_ = 0;
  UniqueFd open_;
  Bytes pending_;
  EncodedChunk in_pending_;
  EncodedChunk in_file_;
  std::uint64_t unreported_ = 0;  // Samples lost since the last file.
  Clock::time_point write_at_;
  Clock::time_point retry_at_;
  StageCounts counts_;
  std::string problem_;
  std::optional<std::string> error_;
};

}  // namespace auxreel

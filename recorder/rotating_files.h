// Keeps a recording's decoded events in compressed perf.data files that each stand alone. A full
// disk costs events, which are counted, and never the recording. Owned by the recording's thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "decoder/output/encoder.h"
#include "decoder/reader.h"
#include "proto/event/source.h"
#include "recorder/rotating_folder.h"

namespace auxreel {

class RotatingFiles final : private ByteSink {
 public:
  // A new file is begun when one has reached `file_bytes`.
  RotatingFiles(RotatingFolder& folder, std::uint64_t file_bytes, Reader& reader);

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

  Result<> Write(ByteSpan bytes) override;
  [[nodiscard]] bool full() const { return written_bytes_ >= file_bytes_; }
  void StartFile();
  void WritePending();

  RotatingFolder& folder_;
  const std::uint64_t file_bytes_;
  const LossLedger& ledger_;
  LossLedger before_file_;
  std::unique_ptr<Encoder> encoder_;
  bool open_ = false;
  std::uint64_t written_bytes_ = 0;  // Of the open file.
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

#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "base/unique_fd.h"
#include "daemon/config/config.h"
#include "decoder/output/encoder.h"
#include "proto/event/source.h"
#include "recorder/programs.h"

namespace auxreel {

// Keeps a recording's decoded events in compressed perf.data files that each stand alone, and
// removes the oldest to stay within a size. A full disk costs events, which are counted, and never
// the recording. Owned by the recording's thread.
class RotatingFiles final : private ByteSink {
 public:
  static Result<std::unique_ptr<RotatingFiles>> Open(const Rotation& rotation, Programs& programs);

  [[nodiscard]] EventSink& sink() const { return *encoder_; }

  // Call after sink().Flush(): writes what has waited for a second.
  void Tick();
  void Close();

  [[nodiscard]] StageCounts counts() const { return counts_; }  // Of samples.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct File {
    std::string path;
    std::uint64_t size = 0;
  };

  RotatingFiles(Rotation rotation, Programs& programs);

  Result<> Write(ByteSpan bytes) override;
  Result<> StartFile();
  Result<> WriteFrame();
  void WritePending();
  void GiveUpForNow(const Error& error);

  const Rotation rotation_;
  std::unique_ptr<Encoder> encoder_;
  std::deque<File> files_;  // Oldest first. The last is the open one, if any is.
  std::uint64_t serial_ = 0;
  UniqueFd open_;
  Bytes pending_;
  EncodedChunk in_pending_;
  EncodedChunk in_file_;
  std::uint64_t untold_ = 0;  // Samples lost since the last file.
  Clock::time_point write_at_;
  Clock::time_point retry_at_;
  StageCounts counts_;
  std::string problem_;
};

}  // namespace auxreel

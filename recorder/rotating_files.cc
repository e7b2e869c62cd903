#include "recorder/rotating_files.h"

#include "base/zstd_stream.h"

namespace auxreel {
namespace {

constexpr std::size_t kFrameBytes = 256 << 10;
constexpr std::chrono::seconds kMaxDelay{1};
constexpr std::chrono::seconds kRetryDelay{10};

}  // namespace

RotatingFiles::RotatingFiles(RotatingFolder& folder, std::uint64_t file_bytes, Reader& reader)
    : folder_(folder),
      file_bytes_(file_bytes),
      ledger_(reader.ledger()),
      encoder_(
          MakeEncoder({.format = OutputFormat::kPerf}, reader.tasks(), reader.symbols(), *this)) {}

void RotatingFiles::StartFile() {
  open_ = true;
  written_bytes_ = 0;
  in_file_ = {};
  before_file_ = ledger_;
  pending_ = encoder_->Preamble();
  if (unreported_ != 0) {
    Append(pending_, encoder_->EncodeGap({.cause = GapCause::kOverload, .count = unreported_}));
    in_pending_.gaps = 1;
  }
}

void RotatingFiles::WritePending() {
  const Bytes frame = CompressFrame(pending_);
  const Result<> written = folder_.Append(frame, /*first=*/written_bytes_ == 0);
  const EncodedChunk chunk = std::exchange(in_pending_, {});
  pending_.clear();
  write_at_ = Clock::now() + kMaxDelay;
  if (written) {
    written_bytes_ += frame.size();
    counts_.out += chunk.samples;
    in_file_.samples += chunk.samples;
    in_file_.gaps += chunk.gaps;
    unreported_ = 0;
    problem_.clear();
    return;
  }
  counts_.dropped += chunk.samples;
  unreported_ += chunk.samples;
  open_ = false;
  retry_at_ = Clock::now() + kRetryDelay;
  problem_ = written.error().message +
             ".\nThe files get no events until that is mended. Make room, or change state_dir.";
  error_ = problem_;
}

Result<> RotatingFiles::Write(ByteSpan bytes) {
  const EncodedChunk& chunk = encoder_->chunk();
  counts_.in += chunk.samples;
  if (open_) {
    Append(pending_, bytes);
    in_pending_.samples += chunk.samples;
    in_pending_.gaps += chunk.gaps;
    if (pending_.size() >= kFrameBytes && !full()) WritePending();
    if (open_ && full()) Close();
  } else {
    counts_.dropped += chunk.samples;
    unreported_ += chunk.samples;
  }
  // A new file's preamble holds all that this chunk and those before it said of events and tasks.
  if (!open_ && Clock::now() >= retry_at_) StartFile();
  return {};
}

void RotatingFiles::Tick() {
  if (open_ && !full() && !pending_.empty() && Clock::now() >= write_at_) WritePending();
}

void RotatingFiles::Close() {
  if (!open_) return;
  Append(pending_,
         encoder_->EncodeEnd(in_file_.samples + in_pending_.samples,
                             in_file_.gaps + in_pending_.gaps, {}, ledger_.Since(before_file_)));
  WritePending();
  open_ = false;
}

}  // namespace auxreel

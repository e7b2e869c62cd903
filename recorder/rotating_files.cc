#include "recorder/rotating_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>

#include <fmt/chrono.h>

#include "base/text.h"
#include "base/zstd_stream.h"

namespace auxreel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".data.zst";
constexpr std::size_t kFrameBytes = 256 << 10;
constexpr std::chrono::seconds kMaxDelay{1};
constexpr std::chrono::seconds kRetryDelay{10};

// Files are ordered by a number and not by their date, since the clock can be set back.
std::optional<std::uint64_t> SerialOf(std::string_view name) {
  if (!name.ends_with(kSuffix)) return std::nullopt;
  return ParseUnsigned(name.substr(0, name.find('-')), 10);
}

}  // namespace

RotatingFiles::RotatingFiles(Rotation rotation, Reader& reader)
    : rotation_(std::move(rotation)),
      ledger_(reader.ledger()),
      encoder_(
          MakeEncoder({.format = OutputFormat::kPerf}, reader.tasks(), reader.symbols(), *this)) {}

Result<std::unique_ptr<RotatingFiles>> RotatingFiles::Open(const Rotation& rotation,
                                                           Reader& reader) {
  std::unique_ptr<RotatingFiles> files(new RotatingFiles(rotation, reader));
  try {
    fs::create_directories(rotation.folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(rotation.folder)) {
      const auto serial = SerialOf(entry.path().filename().native());
      if (!serial || !entry.is_regular_file()) continue;
      files->serial_ = std::max(files->serial_, *serial);
      files->files_.push_back({entry.path(), entry.file_size()});
    }
  } catch (const fs::filesystem_error& error) {
    return Fail("cannot use {}: {}.\nSet state_dir to a folder that the daemon may write.",
                rotation.folder, error.code().message());
  }
  std::ranges::sort(files->files_, {}, &File::path);
  return files;
}

Result<> RotatingFiles::StartFile() {
  const std::string path = fmt::format("{}/{:08}-{:%Y%m%dT%H%M%SZ}{}", rotation_.folder, ++serial_,
                                       fmt::gmtime(std::time(nullptr)), kSuffix);
  AUXREEL_ASSIGN(open_, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
  files_.push_back({path});
  in_file_ = {};
  before_file_ = ledger_;
  pending_ = encoder_->Preamble();
  if (unreported_ != 0) {
    Append(pending_, encoder_->EncodeGap({.cause = GapCause::kOverload, .count = unreported_}));
    in_pending_.gaps = 1;
  }
  return {};
}

Result<> RotatingFiles::WriteFrame() {
  const Bytes frame = CompressFrame(pending_);
  std::uint64_t total = frame.size();
  for (const File& file : files_) total += file.size;
  for (; total > rotation_.total_bytes && files_.size() > 1; files_.pop_front()) {
    unlink(files_.front().path.c_str());
    total -= files_.front().size;
  }
  const File file = files_.back();
  const Result<> written = WriteAll(open_.get(), frame);
  if (written) {
    files_.back().size += frame.size();
    return {};
  }
  // Half a frame is of no use, and the files of failed tries must not push out those with events.
  std::ignore = ftruncate(open_.get(), static_cast<off_t>(file.size));
  if (file.size == 0) {
    unlink(file.path.c_str());
    files_.pop_back();
  }
  return WithContext(written.error(), file.path);
}

void RotatingFiles::WritePending() {
  const Result<> written = WriteFrame();
  const EncodedChunk chunk = std::exchange(in_pending_, {});
  pending_.clear();
  write_at_ = Clock::now() + kMaxDelay;
  if (written) {
    counts_.out += chunk.samples;
    in_file_.samples += chunk.samples;
    in_file_.gaps += chunk.gaps;
    unreported_ = 0;
    problem_.clear();
    return;
  }
  counts_.dropped += chunk.samples;
  unreported_ += chunk.samples;
  GiveUpForNow(written.error());
}

void RotatingFiles::GiveUpForNow(const Error& error) {
  open_.reset();
  retry_at_ = Clock::now() + kRetryDelay;
  problem_ = error.message +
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
    if (pending_.size() >= kFrameBytes) WritePending();
    if (open_ && files_.back().size >= rotation_.file_bytes) Close();
  } else {
    counts_.dropped += chunk.samples;
    unreported_ += chunk.samples;
  }
  // A new file's preamble holds all that this chunk and those before it said of events and tasks.
  if (!open_ && Clock::now() >= retry_at_) {
    if (const auto started = StartFile(); !started) GiveUpForNow(started.error());
  }
  return {};
}

void RotatingFiles::Tick() {
  if (open_ && !pending_.empty() && Clock::now() >= write_at_) WritePending();
}

void RotatingFiles::Close() {
  if (!open_) return;
  Append(pending_,
         encoder_->EncodeEnd(in_file_.samples + in_pending_.samples,
                             in_file_.gaps + in_pending_.gaps, {}, ledger_.Since(before_file_)));
  WritePending();
  open_.reset();
}

}  // namespace auxreel

#include "recorder/rotating_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <filesystem>
#include <optional>

#include <fmt/chrono.h>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".data.zst";

// Beyond those that fill the folder. Each run leaves a short one.
constexpr std::size_t kMaxShortFiles = 1 << 16;

// Files are ordered by a number and not by their date, since the clock can be set back.
std::optional<std::uint64_t> SerialOf(std::string_view name) {
  if (!name.ends_with(kSuffix)) return std::nullopt;
  return ParseUnsigned(name.substr(0, name.find('-')), 10);
}

class LocalRotatingFolder final : public RotatingFolder {
 public:
  explicit LocalRotatingFolder(Rotation rotation) : rotation_(std::move(rotation)) {}

  Result<> Survey() {
    try {
      fs::create_directories(rotation_.folder);
      for (const fs::directory_entry& entry : fs::directory_iterator(rotation_.folder)) {
        const auto serial = SerialOf(entry.path().filename().native());
        if (!serial || !entry.is_regular_file()) continue;
        serial_ = std::max(serial_, *serial);
        total_ += files_.emplace_back(File{entry.path(), entry.file_size()}).size;
      }
    } catch (const fs::filesystem_error& error) {
      return Fail("cannot use {}: {}.\nSet state_dir to a folder that the daemon may write.",
                  rotation_.folder, error.code().message());
    }
    std::ranges::sort(files_, {}, &File::path);
    return {};
  }

  Result<> Append(ByteSpan frame, bool first) override {
    if (first) AUXREEL_TRY(StartFile());
    // A full file takes only its end marker, or the one that is never removed could grow for ever.
    if (!open_) return Fail("no file is open in {}", rotation_.folder);
    const File file = files_.back();
    MakeRoomFor(frame.size());
    const Result<> written = WriteAll(open_.get(), frame);
    if (written) {
      files_.back().size += frame.size();
      total_ += frame.size();
      if (file.size >= rotation_.file_bytes) open_.reset();
      return {};
    }
    // Half a frame is of no use, and the files of failed tries must not push out those with events.
    std::ignore = ftruncate(open_.get(), static_cast<off_t>(file.size));
    open_.reset();
    if (file.size == 0) {
      unlink(file.path.c_str());
      files_.pop_back();
    }
    return WithContext(written.error(), file.path);
  }

 private:
  struct File {
    std::string path;
    std::uint64_t size = 0;
  };

  Result<> StartFile() {
    open_.reset();
    const std::string path = fmt::format("{}/{:08}-{:%Y%m%dT%H%M%SZ}{}", rotation_.folder,
                                         ++serial_, fmt::gmtime(std::time(nullptr)), kSuffix);
    AUXREEL_ASSIGN(open_, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
    files_.push_back({path});
    return {};
  }

  void MakeRoomFor(std::uint64_t size) {
    const std::size_t max_files = rotation_.total_bytes / rotation_.file_bytes + kMaxShortFiles;
    while (files_.size() > 1 &&
           (total_ + size > rotation_.total_bytes || files_.size() > max_files)) {
      unlink(files_.front().path.c_str());
      total_ -= files_.front().size;
      files_.pop_front();
    }
  }

  const Rotation rotation_;
  std::deque<File> files_;  // Oldest first. The last is the open one, if any is.
  std::uint64_t total_ = 0;
  std::uint64_t serial_ = 0;
  UniqueFd open_;
};

}  // namespace

Result<std::unique_ptr<RotatingFolder>> RotatingFolder::Open(const Rotation& rotation) {
  auto folder = std::make_unique<LocalRotatingFolder>(rotation);
  AUXREEL_TRY(folder->Survey());
  return folder;
}

}  // namespace auxreel

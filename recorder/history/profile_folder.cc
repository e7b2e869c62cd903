#include "recorder/history/profile_folder.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/temporary_file.h"
#include "base/units.h"
#include "proto/record/time.h"

namespace auxreel {
namespace {

// An idle service's profiles are far smaller than the block that each takes.
std::uint64_t SizeOnDisk(std::uint64_t bytes) { return AlignUp(bytes, 4096); }

}  // namespace

ProfileFolder::Moment ProfileFolder::Moment::Now() {
  return {DateNow(), ReadClock(CLOCK_BOOTTIME)};
}

Result<ProfileFolder> ProfileFolder::Open(const HistorySpec& spec, Moment now) {
  ProfileFolder folder;
  folder.path_ = fmt::format("{}/{}", spec.folder, kProfilesFolder);
  folder.retain_ = spec.retain.value_or(kDefaultRetain);
  folder.max_bytes_ = spec.max_bytes.value_or(kDefaultHistoryBytes);
  std::error_code error;
  std::filesystem::create_directories(folder.path_, error);
  if (const auto tried = TemporaryFile::In(folder.path_); error || !tried) {
    return Fail("cannot use {}: {}.\nSet state_dir to a folder that the daemon may write.",
                folder.path_, error ? error.message() : tried.error().message);
  }
  AUXREEL_TRY(ForEachName(folder.path_, [&](std::string_view text) {
    const auto name = ProfileName::Parse(text);
    if (!name || name->Format() != text) return;
    const auto size = std::filesystem::file_size(fmt::format("{}/{}", folder.path_, text), error);
    if (error) return;
    const auto age = now.date - std::min(name->dates.end, now.date);
    folder.files_.push_back({*name, SizeOnDisk(size), now.uptime - age});
    folder.bytes_ += SizeOnDisk(size);
    folder.serial_ = std::max(folder.serial_, name->serial);
  }));
  std::ranges::sort(folder.files_, {},
                    [](const File& file) { return std::pair(file.end_uptime, file.name.serial); });
  folder.MakeRoom(now, 0);
  return folder;
}

// Age goes by the uptime, so that a clock that is set wrong for a moment costs no history.
void ProfileFolder::MakeRoom(Moment now, std::uint64_t size) {
  for (; !files_.empty(); files_.pop_front()) {
    const File& file = files_.front();
    if (bytes_ + size <= max_bytes_ && now.uptime - file.end_uptime < retain_) break;
    unlink(fmt::format("{}/{}", path_, file.name.Format()).c_str());
    bytes_ -= file.size;
  }
}

Result<> ProfileFolder::Keep(const DateSpan& dates, ByteSpan pprof, Moment now) {
  const File file{{++serial_, dates}, SizeOnDisk(pprof.size()), now.uptime};
  const std::string name =
      Date() <= dates.start && dates.start <= dates.end ? file.name.Format() : "";
  if (!ProfileName::Parse(name)) return Fail("a profile has dates that cannot be.\nSet the clock.");
  if (file.size > max_bytes_) {
    return Fail("a profile of {} is more than the {} that {} may hold.\nRaise max_disk.",
                FormatSize(file.size), FormatSize(max_bytes_), path_);
  }
  MakeRoom(now, file.size);
  std::error_code ignored;  // If someone has removed the folder, the next line says the rest.
  std::filesystem::create_directories(path_, ignored);
  AUXREEL_ASSIGN(TemporaryFile draft, TemporaryFile::In(path_));
  const std::string path = fmt::format("{}/{}", path_, name);
  if (const Result<> written = WriteAll(draft.fd(), pprof); !written) {
    return WithContext(written.error(), path);
  }
  if (fdatasync(draft.fd()) != 0) return FailErrno("cannot write {}", path);
  AUXREEL_TRY(draft.RenameTo(path));
  files_.push_back(file);
  bytes_ += file.size;
  return {};
}

}  // namespace auxreel

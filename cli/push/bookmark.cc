#include "cli/push/bookmark.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

constexpr std::string_view kStateRemedy = "Name a file that push may write with --state.";
constexpr std::size_t kBookmarkBytes = 128;

}  // namespace

Result<std::string> Bookmark::UsualPath(const std::string& recording, std::string_view route) {
  using Place = std::pair<const char*, const char*>;
  for (const auto& [variable, below] : {Place{"STATE_DIRECTORY", ""},
                                        {"XDG_STATE_HOME", "/auxreel"},
                                        {"HOME", "/.local/state/auxreel"}}) {
    const char* folder = std::getenv(variable);
    if (folder == nullptr || *folder == '\0') continue;
    return fmt::format("{}{}/push-{}-{:016x}", folder, below, recording,
                       std::hash<std::string_view>()(route));
  }
  return Fail("HOME is not set, so push cannot note how far it has got.\n{}", kStateRemedy);
}

Result<Bookmark> Bookmark::Open(const std::string& path, Date start) {
  std::error_code ignored;  // Opening the file says what is wrong.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  Result<UniqueFd> fd = OpenFile(path, O_RDWR | O_CREAT);
  if (!fd) return Fail("{}.\n{}", fd.error().message, kStateRemedy);
  if (flock(fd->get(), LOCK_EX | LOCK_NB) != 0) {
    return Fail(
        "another push is using {}, and each profile would be sent twice.\nStop that one first.",
        path);
  }
  std::string text(Trim(AsText(ReadRange(fd->get(), 0, kBookmarkBytes))));
  const bool fits = FileSize(fd->get()) <= kBookmarkBytes;
  if (text.empty()) {
    text = fmt::format("@{}",
                       std::chrono::floor<std::chrono::seconds>(start).time_since_epoch().count());
  }
  Bookmark bookmark;
  if (const auto date = ParseDate(text, start); fits && text.starts_with('@') && date) {
    bookmark.start_ = *date;
  } else if (fits && ProfileName::Parse(FileName(text))) {
    bookmark.file_ = text;
  } else {
    return Fail("{} is not a file that push has written.\n{}", path, kStateRemedy);
  }
  bookmark.path_ = path;
  bookmark.fd_ = *std::move(fd);
  AUXREEL_TRY(bookmark.Write(text));
  return bookmark;
}

Result<> Bookmark::MoveTo(const std::string& file) {
  AUXREEL_TRY(Write(file));
  file_ = file;
  return {};
}

// In place and at one length: a disk writes a sector whole, and a full one has room for it.
Result<> Bookmark::Write(std::string_view text) {
  const std::string line = fmt::format("{:<{}}\n", text, kBookmarkBytes - 1);
  if (pwrite(fd_.get(), line.data(), line.size(), 0) == std::ssize(line) &&
      fdatasync(fd_.get()) == 0) {
    return {};
  }
  return Fail("{}.\n{}", FailErrno("cannot write {}", path_).value().message, kStateRemedy);
}

}  // namespace auxreel

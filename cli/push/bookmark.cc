#include "cli/push/bookmark.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/temporary_file.h"
#include "base/text.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

constexpr std::string_view kStateRemedy = "Name a file that push may write with --state.";

std::string FolderOfBookmark(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).parent_path();
}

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

Result<Bookmark> Bookmark::Open(const std::string& path) {
  Bookmark bookmark;
  bookmark.path_ = path;
  std::error_code error;
  if (std::filesystem::exists(path, error)) {
    const Result<std::string> text = ReadFile(path, 4096);
    bookmark.file_ = Trim(text.value_or("?"));
    if (!bookmark.file_.empty() && !ProfileName::Parse(FileName(bookmark.file_))) {
      return Fail("{} is not a file that push has written, or cannot be read.\n{}", path,
                  kStateRemedy);
    }
  }
  std::filesystem::create_directories(FolderOfBookmark(path), error);
  Result<UniqueFd> lock = OpenFile(path + ".lock", O_RDWR | O_CREAT);
  if (!lock) return Fail("{}.\n{}", lock.error().message, kStateRemedy);
  if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    return Fail(
        "another push is using {}, and each profile would be sent twice.\nStop that one first.",
        path);
  }
  bookmark.lock_ = *std::move(lock);
  return bookmark;
}

Result<> Bookmark::MoveTo(const std::string& file) {
  AUXREEL_ASSIGN(TemporaryFile draft, TemporaryFile::In(FolderOfBookmark(path_)));
  AUXREEL_TRY(WriteAll(draft.fd(), AsBytes(file + '\n')));
  if (fdatasync(draft.fd()) != 0) return FailErrno("cannot write {}", path_);
  AUXREEL_TRY(draft.RenameTo(path_));
  file_ = file;
  return {};
}

}  // namespace auxreel

#include "daemon/triggers/snapshot_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/regular_file.h"
#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr std::string_view kPrefix = "snapshot-";

}  // namespace

Result<SnapshotFolder> SnapshotFolder::Open(const std::string& path, unsigned keep,
                                            std::uint64_t max_bytes) {
  SnapshotFolder folder;
  folder.path_ = path;
  folder.keep_ = keep;
  folder.max_bytes_ = max_bytes;
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return SystemFailure(error.value(), "cannot make the folder " + path);
  AUXREEL_TRY(folder.NewFile());

  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    const std::string stem = entry.path().stem();
    const auto number =
        stem.starts_with(kPrefix) ? ParseUnsigned(stem.substr(kPrefix.size()), 10) : std::nullopt;
    if (!number || entry.path() != folder.PathOf(*number) || !entry.is_regular_file(error))
      continue;
    folder.kept_.push_back({*number, entry.file_size(error)});
    folder.next_number_ = std::max(folder.next_number_, *number + 1);
  }
  std::ranges::sort(folder.kept_, {}, &Kept::number);
  return folder;
}

Result<UniqueFd> SnapshotFolder::NewFile() const {
  UniqueFd file(open(path_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  if (errno != EOPNOTSUPP) return FailErrno("cannot write snapshots in {}", path_);
  return Fail(
      "the file system of {} cannot make a file appear whole (O_TMPFILE).\n"
      "Choose a folder on a local one.",
      path_);
}

Result<std::string> SnapshotFolder::Keep(const UniqueFd& file) {
  const std::uint64_t size = FileSize(file.get());
  if (size > max_bytes_) {
    return Fail("a snapshot of {} is more than the {} that {} may hold.\nRaise max-disk.",
                FormatSize(size), FormatSize(max_bytes_), path_);
  }
  if (fdatasync(file.get()) != 0) return FailErrno("cannot write a snapshot in {}", path_);
  MakeRoomFor(size);
  const std::string unnamed = fmt::format("/proc/self/fd/{}", file.get());
  for (;; ++next_number_) {
    std::string path = PathOf(next_number_);
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      kept_.push_back({next_number_++, size});
      return path;
    }
    if (errno != EEXIST) return FailErrno("cannot create {}", path);
  }
}

std::string SnapshotFolder::PathOf(std::uint64_t number) const {
  return std::filesystem::path(path_) / fmt::format("{}{:06}.data", kPrefix, number);
}

void SnapshotFolder::MakeRoomFor(std::uint64_t size) {
  for (const Kept& kept : kept_) size += kept.size;
  for (; !kept_.empty() && (kept_.size() >= keep_ || size > max_bytes_); kept_.pop_front()) {
    unlink(PathOf(kept_.front().number).c_str());
    size -= kept_.front().size;
  }
}

}  // namespace auxreel

#include "recorder/flight/snapshot_folder.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/regular_file.h"
#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr std::string_view kPrefix = "snapshot-";
constexpr std::string_view kDraftPrefix = ".draft-";

// Only a file from O_TMPFILE can be linked. Another is copied, under a hidden name until it is
// whole.
Result<> Name(const UniqueFd& file, const std::filesystem::path& path) {
  const std::string unnamed = fmt::format("/proc/self/fd/{}", file.get());
  if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return {};
  if (errno != ENOENT) return FailErrno("cannot create {}", path.native());

  std::string draft = path.parent_path() / fmt::format("{}XXXXXX", kDraftPrefix);
  const UniqueFd copy(mkostemp(draft.data(), O_CLOEXEC));
  if (!copy) return FailErrno("cannot create {}", path.native());
  off_t offset = 0;
  ssize_t count = 0;
  do {
    count = sendfile(copy.get(), file.get(), &offset, INT32_MAX);
  } while (count > 0);
  Result<> named;
  if (count < 0 || fdatasync(copy.get()) != 0 || link(draft.c_str(), path.c_str()) != 0) {
    named = FailErrno("cannot create {}", path.native());
  }
  unlink(draft.c_str());
  return named;
}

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
    if (stem.starts_with(kDraftPrefix)) unlink(entry.path().c_str());  // Its writer was killed.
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

// It has no name, so that a writer who is killed leaves no half file in the folder.
Result<UniqueFd> SnapshotFolder::NewFile() const {
  UniqueFd file(open(path_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file && errno == EOPNOTSUPP) {  // As on NFS, and in a container before Linux 6.10.
    std::string name = fmt::format("{}/{}XXXXXX", path_, kDraftPrefix);
    file.reset(mkostemp(name.data(), O_CLOEXEC));
    if (file) unlink(name.c_str());
  }
  if (!file) return FailErrno("cannot write snapshots in {}", path_);
  return file;
}

Result<std::string> SnapshotFolder::Keep(const UniqueFd& file) {
  const std::uint64_t size = FileSize(file.get());
  if (size > max_bytes_) {
    return Fail("a snapshot of {} is more than the {} that {} may hold.\nRaise max-disk.",
                FormatSize(size), FormatSize(max_bytes_), path_);
  }
  if (fdatasync(file.get()) != 0) return FailErrno("cannot write a snapshot in {}", path_);
  MakeRoomFor(size);
  for (;; ++next_number_) {
    std::string path = PathOf(next_number_);
    const Result<> named = Name(file, path);
    if (named) {
      kept_.push_back({next_number_++, size});
      return path;
    }
    if (named.error().errnum != EEXIST) return Failure(named.error());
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

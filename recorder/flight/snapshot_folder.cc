#include "recorder/flight/snapshot_folder.h"

#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/temporary_file.h"
#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr std::string_view kPrefix = "snapshot-";
constexpr std::string_view kDraftPrefix = ".draft-";

// Only a file from O_TMPFILE can be linked. Another is copied, under a hidden name until it is
// whole.
Result<> Name(const UniqueFd& file, const std::filesystem::path& path) {
  Result<> linked = LinkFile(file.get(), path);
  if (linked || linked.error().errnum != ENOENT) return linked;
  AUXREEL_ASSIGN(const TemporaryFile copy, TemporaryFile::In(path.parent_path(), kDraftPrefix));
  off_t offset = 0;
  ssize_t count = 0;
  do {
    count = sendfile(copy.fd(), file.get(), &offset, INT32_MAX);
  } while (count > 0);
  if (count < 0 || fdatasync(copy.fd()) != 0) return FailErrno("cannot create {}", path.native());
  return LinkFile(copy.fd(), path);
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
  auto file = TemporaryFile::In(path_, kDraftPrefix);
  if (!file) return SystemFailure(file.error().errnum, "cannot write snapshots in " + path_);
  return std::move(*file).Release();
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

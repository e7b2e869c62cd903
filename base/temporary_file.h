// A file that is written before it has its name, or that never gets one. Owned by one thread.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// $TMPDIR, or else /var/tmp, which is on a disk.
std::string TemporaryFolder();

// Gives an open file a name that is free. ENOENT if it had one and lost it.
Result<> LinkFile(int fd, const std::string& path);

// Has mode 0600, and leaves nothing behind. Only where the file system lacks O_TMPFILE, as NFS
// does, can a writer who is killed leave a hidden file, whose name starts with `prefix`.
class TemporaryFile {
 public:
  static Result<TemporaryFile> In(const std::string& folder, std::string_view prefix = ".auxreel-");

  TemporaryFile(TemporaryFile&& other) noexcept
      : fd_(std::move(other.fd_)),
        folder_(std::move(other.folder_)),
        hidden_(std::exchange(other.hidden_, {})) {}
  ~TemporaryFile();

  // Open for reading and writing.
  [[nodiscard]] int fd() const { return fd_.get(); }

  // Takes the place of whatever is at `path`, in one step.
  Result<> RenameTo(const std::string& path);

  // For a file that is to have no name.
  UniqueFd Release() && { return std::move(fd_); }

 private:
  TemporaryFile() = default;

  UniqueFd fd_;
  std::string folder_;
  std::string hidden_;  // The path that it has for now, if any.
};

}  // namespace auxreel

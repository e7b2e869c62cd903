#include "base/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/file_broker.h"

namespace auxreel {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

Result<> LinkFile(int fd, const std::string& path) {
  const std::string link = fmt::format("/proc/self/fd/{}", fd);
  if (linkat(AT_FDCWD, link.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return {};
  return FailErrno("cannot create {}", path);
}

Result<TemporaryFile> TemporaryFile::In(const std::string& folder, std::string_view prefix) {
  TemporaryFile file;
  file.folder_ = folder;
  if (file_broker != nullptr) {
    AUXREEL_ASSIGN(file.fd_, file_broker->NewTemporaryFile());
    return file;
  }
  file.fd_.reset(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file.fd_ && errno == EOPNOTSUPP) {  // As on NFS, and in a container before Linux 6.10.
    std::string path = fmt::format("{}/{}XXXXXX", folder, prefix);
    file.fd_.reset(mkostemp(path.data(), O_CLOEXEC));
    if (file.fd_) file.hidden_ = std::move(path);
  }
  if (!file.fd_) return FailErrno("cannot make a file in {}", folder);
  return file;
}

TemporaryFile::~TemporaryFile() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

Result<> TemporaryFile::RenameTo(const std::string& path) {
  // linkat() does not replace a file, and rename() needs a name to start from.
  for (unsigned attempt = 0; hidden_.empty(); ++attempt) {
    std::string name = fmt::format("{}/.auxreel-{}-{}", folder_, getpid(), attempt);
    if (const Result<> linked = LinkFile(fd(), name)) {
      hidden_ = std::move(name);
    } else if (linked.error().errnum != EEXIST) {
      return SystemFailure(linked.error().errnum, "cannot create " + path);
    }
  }
  if (rename(hidden_.c_str(), path.c_str()) != 0) return FailErrno("cannot create {}", path);
  hidden_.clear();
  return {};
}

}  // namespace auxreel

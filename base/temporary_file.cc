#include "base/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace auxreel {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

Result<TemporaryFile> TemporaryFile::In(const std::string& folder) {
  TemporaryFile file;
  file.folder_ = folder;
  file.fd_.reset(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file.fd_ && errno == EOPNOTSUPP) {
    std::string path = folder + "/.auxreel-XXXXXX";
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
  const std::string unnamed = fmt::format("/proc/self/fd/{}", fd());
  for (unsigned attempt = 0; hidden_.empty(); ++attempt) {
    std::string name = fmt::format("{}/.auxreel-{}-{}", folder_, getpid(), attempt);
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      hidden_ = std::move(name);
    } else if (errno != EEXIST) {
      return FailErrno("cannot create {}", path);
    }
  }
  if (rename(hidden_.c_str(), path.c_str()) != 0) return FailErrno("cannot create {}", path);
  hidden_.clear();
  return {};
}

}  // namespace auxreel

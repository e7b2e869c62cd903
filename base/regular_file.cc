#include "base/regular_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"

namespace auxreel {

Result<UniqueFd> OpenRegularFile(const std::string& path) {
  AUXREEL_ASSIGN(const UniqueFd handle, OpenFile(path, O_PATH));
  auto file = ReopenRegularFile(handle.get());
  if (!file) return WithContext(file.error(), path);
  return file;
}

Result<UniqueFd> ReopenRegularFile(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return FailErrno("cannot examine it");
  if (!S_ISREG(status.st_mode)) return Fail("it is not a regular file");
  // O_NONBLOCK: the owner of a lease on the file could make us wait.
  const std::string link = fmt::format("/proc/thread-self/fd/{}", fd);
  UniqueFd file(open(link.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return FailErrno("cannot open it");
  return file;
}

Result<UniqueFd> MakeMemoryFile(ByteSpan content) {
  UniqueFd file(memfd_create("auxreel", MFD_CLOEXEC));
  if (!file) return FailErrno("cannot make a file in memory");
  AUXREEL_TRY(WriteAll(file.get(), content));
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

std::uint64_t FileSize(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? static_cast<std::uint64_t>(status.st_size) : 0;
}

Bytes ReadRange(int fd, std::uint64_t offset, std::size_t size) {
  Bytes bytes(size);
  bytes.resize(ReadAt(fd, offset, bytes).value_or(0));
  return bytes;
}

}  // namespace auxreel

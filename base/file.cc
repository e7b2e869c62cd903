#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/file_broker.h"
#include "base/text.h"

namespace auxreel {

Result<UniqueFd> OpenFile(const std::string& path, int flags, mode_t mode) {
  if (file_broker != nullptr) return file_broker->Open(path, flags);
  UniqueFd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return FailErrno("cannot open {}", path);
  return fd;
}

Result<std::string> ReadAll(int fd, std::size_t limit) {
  constexpr std::size_t kStep = 16 << 10;
  std::string text;
  while (text.size() <= limit) {
    const std::size_t size = text.size();
    text.resize(size + kStep);
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, text.data() + size, kStep));
    if (count < 0) return FailErrno("cannot read");
    text.resize(size + static_cast<std::size_t>(count));
    if (count == 0) return text;
  }
  return Fail("it is larger than the limit of {} bytes", limit);
}

Result<std::string> ReadFile(const std::string& path, std::size_t limit) {
  AUXREEL_ASSIGN(const UniqueFd fd, OpenFile(path, O_RDONLY));
  auto text = ReadAll(fd.get(), limit);
  if (!text) return WithContext(text.error(), path);
  return text;
}

std::optional<std::string> ReadSetting(const std::string& path) {
  const auto text = ReadFile(path);
  if (!text) return std::nullopt;
  return std::string(Trim(*text));
}

std::optional<std::uint64_t> ReadNumber(const std::string& path, int base) {
  return ParseUnsigned(ReadSetting(path).value_or(""), base);
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  const auto close = [](DIR* folder) { closedir(folder); };
  UniqueFd fd = OpenFile(path, O_RDONLY | O_DIRECTORY).value_or(UniqueFd());
  const std::unique_ptr<DIR, decltype(close)> folder(fd ? fdopendir(fd.get()) : nullptr);
  if (!folder) return names;
  std::ignore = fd.release();
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

Result<std::size_t> ReadAt(int fd, std::uint64_t offset, std::span<std::byte> out) {
  if (file_broker != nullptr) file_broker->NoteProgress();
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd, out.data() + done, out.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) return FailErrno("cannot read at offset {}", offset + done);
    if (count == 0) break;
    done += static_cast<std::size_t>(count);
  }
  return done;
}

Result<> WriteAll(int fd, ByteSpan bytes) {
  if (file_broker != nullptr) file_broker->NoteProgress();
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return FailErrno("cannot write");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
  return {};
}

std::optional<std::string> FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : Split(folders ? folders : "/usr/bin:/bin", ':')) {
    std::string path = std::string(folder) + '/' + name;
    std::error_code ignored;
    if (access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored)) {
      return path;
    }
  }
  return std::nullopt;
}

Result<Pipe> Pipe::Open(int flags) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | flags) != 0) return FailErrno("cannot make a pipe");
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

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
  // What a broker has opened is readable already.
  UniqueFd file(file_broker != nullptr ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
                                       : open(link.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return FailErrno("cannot open it");
  return file;
}

Result<UniqueFd> MakeMemoryFile(ByteSpan content) {
  AUXREEL_ASSIGN(UniqueFd file, file_broker != nullptr
                                    ? file_broker->NewMemoryFile()
                                    : UniqueFd(memfd_create("auxreel", MFD_CLOEXEC)));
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

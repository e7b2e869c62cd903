// Finding, reading and writing files, with short counts and EINTR dealt with.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// open(2), with O_CLOEXEC.
Result<UniqueFd> OpenFile(const std::string& path, int flags, mode_t mode = 0600);

// Reads to the end, also where the size is unknown, as in /proc. Refuses more than `limit` bytes.
Result<std::string> ReadAll(int fd, std::size_t limit);
Result<std::string> ReadFile(const std::string& path, std::size_t limit = std::size_t{64} << 20);

// The content of a one-line file, or nothing if it cannot be read.
std::optional<std::string> ReadSetting(const std::string& path);
std::optional<std::uint64_t> ReadNumber(const std::string& path, int base = 0);

// The names in a folder, sorted; none if it cannot be read.
std::vector<std::string> ListFolder(const std::string& path);

// Fills `out` from `offset`. Returns the count, which is smaller only at the end of the file.
Result<std::size_t> ReadAt(int fd, std::uint64_t offset, std::span<std::byte> out);

Result<> WriteAll(int fd, ByteSpan bytes);

// Both ends of a pipe, which close on exec. `flags` are pipe2(2)'s.
struct Pipe {
  static Result<Pipe> Open(int flags = 0);

  UniqueFd read_end;
  UniqueFd write_end;
};

// Where an encoder's bytes go: a file, a pipe, or the queues of subscribers.
class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual Result<> Write(ByteSpan bytes) = 0;
};

// Writes to a descriptor that it does not own.
class FdSink final : public ByteSink {
 public:
  explicit FdSink(int fd) : fd_(fd) {}
  Result<> Write(ByteSpan bytes) override { return WriteAll(fd_, bytes); }

 private:
  int fd_;
};

// The file that a shell would run for `name`. A name with a slash is its own path.
std::optional<std::string> FindProgram(const std::string& name);

// Opens a path that somebody else chose, for reading. Anything but a regular file is refused
// before it is opened, because opening a FIFO blocks and opening a device has effects.
Result<UniqueFd> OpenRegularFile(const std::string& path);

// The same for an open descriptor, such as one from O_PATH. The result has a position of its own.
Result<UniqueFd> ReopenRegularFile(int fd);

// A file in memory that holds `content`.
Result<UniqueFd> MakeMemoryFile(ByteSpan content = {});

// 0 if it is unknown.
std::uint64_t FileSize(int fd);

// Up to `size` bytes from `offset`: fewer at the end of the file, and none if it cannot be read.
Bytes ReadRange(int fd, std::uint64_t offset, std::size_t size);

}  // namespace auxreel

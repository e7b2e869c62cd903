// Files that can be read at any offset without blocking.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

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

// For a process that has no file system, such as the daemon's worker: another process opens and
// makes its files. While a broker is in use, base/file.h and TemporaryFile go through it.
#pragma once

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// Thread-safe.
class FileBroker {
 public:
  virtual ~FileBroker() = default;

  // A regular file or a folder, for reading. Of `flags`, only O_DIRECTORY and O_NOFOLLOW count.
  virtual Result<UniqueFd> Open(const std::string& path, int flags) = 0;

  // Empty, without a name, and open for reading and writing.
  virtual Result<UniqueFd> NewTemporaryFile() = 0;
  virtual Result<UniqueFd> NewMemoryFile() = 0;

  // Called at each read and write, which tells a long job from one that hangs.
  virtual void NoteProgress() = 0;
};

// Set before any other thread starts. Null as a rule.
inline FileBroker* file_broker = nullptr;

}  // namespace auxreel

// The folder of a recording's rotating files. It names them, and removes the oldest to stay within
// a size, whatever it is given to write. Owned by one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/result.h"

namespace auxreel {

struct Rotation {
  std::string folder;
  std::uint64_t file_bytes = 0;
  std::uint64_t total_bytes = 0;
};

class RotatingFolder {
 public:
  // The files of earlier runs count too.
  static Result<std::unique_ptr<RotatingFolder>> Open(const Rotation& rotation);

  virtual ~RotatingFolder() = default;

  // Adds all of `frame` or none of it: to a new file if it is the `first`, or else to the latest.
  virtual Result<> Append(ByteSpan frame, bool first) = 0;
};

}  // namespace auxreel

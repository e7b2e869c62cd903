// The file in which `push` notes the last profile that it is done with, so that it goes on from
// there. One process at a time has it. For the main thread.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

class Bookmark {
 public:
  // In $STATE_DIRECTORY, $XDG_STATE_HOME/auxreel or ~/.local/state/auxreel. `route` tells apart
  // the places that one recording is sent from and to.
  static Result<std::string> UsualPath(const std::string& recording, std::string_view route);

  static Result<Bookmark> Open(const std::string& path);

  // The daemon's name for the file. Empty before the first.
  [[nodiscard]] const std::string& file() const { return file_; }

  // It is on the disk when this returns.
  Result<> MoveTo(const std::string& file);

 private:
  std::string path_;
  UniqueFd lock_;
  std::string file_;
};

}  // namespace auxreel

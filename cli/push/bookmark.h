// The file in which `push` notes the last profile that it is done with, so that it goes on from
// there. One process at a time has it. For the main thread.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"
#include "base/wall_time.h"

namespace auxreel {

class Bookmark {
 public:
  // In $STATE_DIRECTORY, $XDG_STATE_HOME/auxreel or ~/.local/state/auxreel. `route` tells apart
  // the places that one recording is sent from and to.
  static Result<std::string> UsualPath(const std::string& recording, std::string_view route);

  // A new one notes `start`, so that a `push` that cannot send at first loses nothing by that.
  // Fails if the file cannot be written, before anything is sent that could not be noted.
  static Result<Bookmark> Open(const std::string& path, Date start);

  // The daemon's name for the file. Empty before the first.
  [[nodiscard]] const std::string& file() const { return file_; }

  // Before the first file, the date from which to send. After it, dates play no part.
  [[nodiscard]] Date start() const { return file_.empty() ? start_ : kAllTime.start; }

  // It is on the disk when this returns.
  Result<> MoveTo(const std::string& file);

 private:
  Result<> Write(std::string_view text);

  std::string path_;
  UniqueFd fd_;  // Locked.
  Date start_;
  std::string file_;
};

}  // namespace auxreel

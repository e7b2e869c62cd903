// The daemon's listening socket, which does not block. One that we made is removed with this. Owned
// by the server's thread.
#pragma once

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

class Listener {
 public:
  // Takes the socket that systemd passed, or else makes one at `path`: in the place of a stale one,
  // but never of a live one or of another kind of file.
  static Result<Listener> Open(const std::string& path);

  Listener(Listener&&) = default;
  ~Listener() { Close(); }

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] std::string Describe() const;

  void Close();

 private:
  Listener(UniqueFd socket, std::string path)
      : socket_(std::move(socket)), path_(std::move(path)) {}

  UniqueFd socket_;
  std::string path_;  // Empty for systemd's.
};

}  // namespace auxreel

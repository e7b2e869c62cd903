// A flight recorder's files: snapshot-NNNNNN.data, of which the newest are kept. Those of earlier
// runs count too; other files are left alone. Owned by the flight recorder's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

class SnapshotFolder {
 public:
  static Result<SnapshotFolder> Open(const std::string& path, unsigned keep,
                                     std::uint64_t max_bytes);

  // A file with no name, which vanishes unless it is given to Keep().
  [[nodiscard]] Result<UniqueFd> NewFile() const;

  // Makes room for the finished file, and gives it the path that is returned.
  Result<std::string> Keep(const UniqueFd& file);

 private:
  struct Kept {
    std::uint64_t number = 0;
    std::uint64_t size = 0;
  };

  [[nodiscard]] std::string PathOf(std::uint64_t number) const;
  void MakeRoomFor(std::uint64_t size);

  std::string path_;
  unsigned keep_ = 0;
  std::uint64_t max_bytes_ = 0;
  std::deque<Kept> kept_;  // Oldest first.
  std::uint64_t next_number_ = 1;
};

}  // namespace auxreel

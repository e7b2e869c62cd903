// A recording's kept profiles, of which the oldest go when they are too old or too many. Those of
// earlier runs count too; other files are left alone. It reads no file. Owned by one thread.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "recorder/history/profile_name.h"
#include "recorder/options/history_spec.h"

namespace auxreel {

class ProfileFolder {
 public:
  struct Moment {
    static Moment Now();
    Date date;
    std::chrono::nanoseconds uptime;  // Which nobody can set.
  };

  static Result<ProfileFolder> Open(const HistorySpec& spec, Moment now);

  // The file appears whole or not at all. One that fails uses up its serial number.
  Result<> Keep(const DateSpan& dates, ByteSpan pprof, Moment now);

 private:
  struct File {
    ProfileName name;
    std::uint64_t size = 0;                 // On the disk.
    std::chrono::nanoseconds end_uptime{};  // Negative if it is from an earlier boot.
  };

  // Removes what is too old at `now`, and as much more as `size` needs.
  void MakeRoom(Moment now, std::uint64_t size);

  std::string path_;
  std::chrono::nanoseconds retain_{};
  std::uint64_t max_bytes_ = 0;
  std::deque<File> files_;  // Oldest first.
  std::uint64_t bytes_ = 0;
  std::uint64_t serial_ = 0;
};

}  // namespace auxreel

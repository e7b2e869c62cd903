// One file that a view reads: on this disk, or among those that the daemon has kept. For the main
// thread.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "base/wall_time.h"
#include "proto/client/client.h"

namespace auxreel {

struct InputFile {
  std::string name;       // Its path, or the daemon's name for it.
  std::string recording;  // If it is the daemon's.
  bool pprof = false;
  std::optional<DateSpan> dates;  // Of a kept profile, from its name.
  std::optional<Date> written;    // Of a regular file of another name.
  bool newest = false;            // Of the daemon's rotating files, so it may have no end yet.
  bool listed = false;            // It was found in a folder, and may be gone before it is read.

  // For messages.
  [[nodiscard]] std::string Shown() const {
    return recording.empty() ? name : recording + "/" + name;
  }
};

// A path that gives the file's content for as long as this lives.
struct LocalFile {
  std::string path;
  UniqueFd copy;
};

// Copies one of the daemon's. Nothing if a listed file has made room for a newer one meanwhile.
Result<std::optional<LocalFile>> OpenInputFile(const InputFile& file, const Client& daemon);

struct KeptListing {
  std::string kind;  // "profiles" or "events"; empty for profiles if it has any.
  DateSpan dates = kAllTime;
  std::string after;
};

// Visits what `recording` has kept, oldest first. Gives the daemon's last reply.
Result<Value> ForEachKeptFile(const Client& daemon, const std::string& recording,
                              const KeptListing& listing,
                              const std::function<Result<>(const InputFile&)>& visit);

}  // namespace auxreel

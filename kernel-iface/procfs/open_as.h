// Opens a path with another user's rights. Any thread may call it.
#pragma once

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel-iface/procfs/live_files.h"

namespace auxreel {

enum class Links {
  kAny,
  kOwnLast,  // The last part of the path may be a link only if the user made it.
  kNone,
};

// Opens a regular file for reading as a user with `rights` and no capabilities would, if the folder
// `root` were that user's root. No link and no ".." leads out of it.
Result<UniqueFd> OpenInRoot(int root, const std::string& path, const FileRights& rights,
                            Links links);

}  // namespace auxreel

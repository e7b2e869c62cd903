// The FileOpener for a live recording.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "proto/event/file_opener.h"

namespace auxreel {

// What decides which files somebody may read.
struct FileRights {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

// Opens the files of running processes through /proc: the very file that is mapped where the kernel
// lets us, else by its path inside the process's root, with the process's rights. A process's root
// and rights are remembered for a while after its exit.
//
// With `client`, the recording is for a user who is not trusted: paths are opened with that user's
// rights, processes only while they are that user's, and the kernel's files not at all. Taking on
// another user's rights needs CAP_SETUID and CAP_SETGID; without them only files that the user
// owns, or that anyone may read, are opened.
std::unique_ptr<FileOpener> MakeLiveFiles(std::optional<FileRights> client = std::nullopt);

}  // namespace auxreel

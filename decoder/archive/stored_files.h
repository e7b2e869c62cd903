// The FileOpener for reading a recording from a file.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/event/file_opener.h"
#include "proto/perfdata/attachment.h"

namespace auxreel {

struct StoredFilesOptions {
  std::string symfs;  // A folder that stands for the recorded host's root.

  // The recording, if it has a path. One made with `perf record --kcore` holds the kernel's files.
  std::string recording;

  // perf's build-id cache. Empty: $PERF_BUILDID_DIR, or else ~/.debug.
  std::string build_id_cache;

  // The code and names that the recording carries. OnAttachment() takes more.
  std::vector<Attachment> attachments;
};

// Finds the files of a recording that is over: in the recording itself, then under --symfs or in
// the file system, then in perf's build-id cache. This host's kernel and vdso are used only if they
// are the recorded ones.
std::unique_ptr<FileOpener> MakeStoredFiles(StoredFilesOptions options = {});

}  // namespace auxreel

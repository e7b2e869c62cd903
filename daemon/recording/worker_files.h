// Answers one worker's requests for files, and takes none of them on trust: the worker may be in
// the hands of whoever wrote the program that it parsed. docs/security.md lists what it can get.
// Owned by the source's thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/budget.h"
#include "daemon/recording/recorded_maps.h"
#include "daemon/worker/calls.h"
#include "proto/event/file_opener.h"
#include "recorder/history/profile_folder.h"
#include "recorder/rotating_folder.h"

namespace auxreel {

// How the daemon gets at the files of a source's processes.
struct LiveAccess {
  std::shared_ptr<FileOpener> files;  // Null for a replay.
  RecordedMaps maps;
};

class WorkerFiles {
 public:
  // The references must outlive it.
  WorkerFiles(const RecordingConfig& config, Account account, LiveAccess& live)
      : config_(config), account_(account), live_(live) {}

  // Of the rotating files and the profiles, if there are any.
  Result<> OpenFolder();

  // Null once they are gone.
  void set_triggers(TriggerFeed* triggers) { triggers_ = triggers; }

  // While it looks up the symbols of an admin's address filter, it may open programs by path.
  void set_locating(bool locating) { locating_ = locating; }

  call::File Serve(const call::OpenMapped& request);
  call::File Serve(const call::OpenAs& request) const;
  call::File Serve(const call::OpenKernelFile& request) const;
  Result<Bytes> Serve(const call::ReadBpfCode& request) const;
  call::File Serve(const call::OpenPath& request) const;
  call::File Serve(const call::NewScratchFile& request);
  Result<> Serve(const call::AppendFrame& request) const;
  Result<> Serve(const call::KeepProfile& request);
  call::File Serve(const call::NewSnapshot& request);
  Result<std::string> Serve(const call::KeepSnapshot& request) const;

  // Of the files in memory that the worker has been lent, and still holds.
  std::uint64_t MeasureMemory();

 private:
  call::File Lend(UniqueFd file);
  [[nodiscard]] bool BelongsToReplay(const std::string& path) const;

  const RecordingConfig& config_;
  const Account account_;
  LiveAccess& live_;
  std::unique_ptr<RotatingFolder> folder_;
  std::optional<ProfileFolder> profiles_;
  TriggerFeed* triggers_ = nullptr;
  bool locating_ = false;
  std::vector<UniqueFd> lent_;
};

}  // namespace auxreel

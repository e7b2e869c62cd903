// Every way in which a worker gets at files, each as requests to the daemon. As thread-safe as the
// interfaces that they implement.
#pragma once

#include <utility>
#include <vector>

#include "base/file_broker.h"
#include "daemon/worker/daemon_link.h"
#include "proto/event/file_opener.h"
#include "recorder/flight/trigger_feed.h"
#include "recorder/rotating_folder.h"

namespace auxreel {

class RemoteBroker final : public FileBroker {
 public:
  explicit RemoteBroker(DaemonLink& daemon) : daemon_(daemon) {}

  Result<UniqueFd> Open(const std::string& path, int flags) override {
    return daemon_.Ask(call::OpenPath{path, flags});
  }
  Result<UniqueFd> NewTemporaryFile() override { return daemon_.Ask(call::NewScratchFile{}); }
  Result<UniqueFd> NewMemoryFile() override {
    return daemon_.Ask(call::NewScratchFile{.in_memory = true});
  }
  void NoteProgress() override {
    if (daemon_.silence() > std::chrono::milliseconds(100))
      std::ignore = daemon_.Ask(call::Alive{});
  }

 private:
  DaemonLink& daemon_;
};

class RemoteLiveFiles final : public FileOpener {
 public:
  explicit RemoteLiveFiles(DaemonLink& daemon) : daemon_(daemon) {}

  [[nodiscard]] bool live() const override { return true; }

  Result<UniqueFd> OpenMapped(const MmapRecord& mapping) override {
    return daemon_.Ask(call::OpenMapped{OwnedMapping::Of(mapping)});
  }
  Result<UniqueFd> OpenAs(std::int32_t pid, const std::string& path) override {
    return daemon_.Ask(call::OpenAs{pid, path});
  }
  Result<UniqueFd> OpenKernelFile(std::string_view name) override {
    return daemon_.Ask(call::OpenKernelFile{std::string(name)});
  }
  Result<Bytes> ReadBpfCode(std::uint64_t address) override {
    return daemon_.Ask(call::ReadBpfCode{address});
  }

 private:
  DaemonLink& daemon_;
};

class RemoteRotatingFolder final : public RotatingFolder {
 public:
  explicit RemoteRotatingFolder(DaemonLink& daemon) : daemon_(daemon) {}

  Result<> Append(ByteSpan frame, bool first) override {
    return daemon_.Ask(call::AppendFrame{Bytes(frame.begin(), frame.end()), first});
  }

 private:
  DaemonLink& daemon_;
};

class RemoteTriggers final : public TriggerFeed {
 public:
  explicit RemoteTriggers(DaemonLink& daemon) : daemon_(daemon) {}

  // They come with each batch.
  void SetFired(std::vector<FiredTrigger> fired) { fired_ = std::move(fired); }

  std::vector<FiredTrigger> TakeFired() override { return std::exchange(fired_, {}); }
  Result<UniqueFd> NewFile() override { return daemon_.Ask(call::NewSnapshot{}); }
  Result<std::string> Keep(const Result<>& written, bool incomplete) override {
    return daemon_.Ask(call::KeepSnapshot{written, incomplete});
  }

 private:
  DaemonLink& daemon_;
  std::vector<FiredTrigger> fired_;
};

}  // namespace auxreel

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/recording/feeder.h"
#include "daemon/server/arbiter.h"

namespace auxreel {

// Gives each recording a source: a new one, or one that it can share. Owned by the server's thread.
class Launcher {
 public:
  // `changed` is called, on any thread, when a recording has begun or ended.
  Launcher(Budget& budget, std::function<void()> changed)
      : budget_(budget), changed_(std::move(changed)) {}

  // Returns at once. Whether the source opened shows later, in the recording's status.
  Result<> Launch(const std::shared_ptr<Recording>& recording, bool configured,
                  LiveSettings settings);

  void Stop(Recording& recording, const Ending& ending);

  // False unless it is a flight recorder that runs.
  [[nodiscard]] bool Snapshot(const Recording& recording, SnapshotTaker taker) const;

  // Forgets the sources that are over.
  void Reap();

  [[nodiscard]] bool idle() const { return running_.empty(); }

  // The others on the same source.
  [[nodiscard]] std::vector<std::string> SharersOf(const Recording& recording) const;

  // A recording whose threads have shown no progress for `limit`.
  [[nodiscard]] std::optional<std::string> FindHung(std::chrono::nanoseconds limit) const;

 private:
  struct Running {
    std::unique_ptr<Feeder> feeder;
    std::string first_name;
    std::optional<PtClaim> claim;
    std::vector<std::weak_ptr<Recording>> configured;
  };

  [[nodiscard]] static PtHolder HolderOf(const Running& running);
  [[nodiscard]] Feeder* FeederOf(const Recording& recording) const;

  Budget& budget_;
  std::function<void()> changed_;
  std::vector<Running> running_;
};

}  // namespace auxreel

#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "daemon/access/rules.h"
#include "daemon/server/launcher.h"

namespace auxreel {

enum class Origin { kConfig, kStarted, kPrivate };

// A recording by name, across its runs.
struct Entry {
  Origin origin = Origin::kConfig;
  RecordingConfig config;
  Ownership ownership;

  std::shared_ptr<Recording> run;  // The latest.
  std::string refusal;             // Why the latest try gave no run.
  bool stopped = false;            // By a request: it stays so until another starts it.
  unsigned failures = 0;
  std::chrono::steady_clock::time_point launched_at;
  std::optional<std::chrono::steady_clock::time_point> retry_at;

  // Running, or about to be.
  [[nodiscard]] bool active() const;
};

// The daemon's recordings, and when each starts and stops. Owned by the server's thread.
class Registry {
 public:
  Registry(Budget& budget, std::function<void()> changed)
      : budget_(budget), launcher_(budget, std::move(changed)) {}

  // Starts what is new, stops what is gone, and leaves alone what has not changed.
  void Configure(const Config& config);

  [[nodiscard]] Entry* Find(const std::string& name);
  [[nodiscard]] const std::list<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Launcher& launcher() const { return launcher_; }

  // Launches a recording that a request describes, in the place of any ended one of its name.
  Result<std::shared_ptr<Recording>> Add(Entry entry, LiveSettings settings,
                                         const std::shared_ptr<Subscriber>& first);

  // `first`, if there is one, misses nothing.
  Result<> Launch(Entry& entry, LiveSettings settings = {},
                  const std::shared_ptr<Subscriber>& first = nullptr);

  // Forgets the entry too, unless it is from the config.
  void Stop(Entry& entry, const Ending& ending);
  void StopAll(const Ending& ending);

  // Does what has become due: retries, and the end of recordings that nobody listens to.
  void Review();

  // Gives up the recording that matters least.
  void StopLeastImportant(const Ending& ending);

 private:
  void ScheduleRetry(Entry& entry);

  Budget& budget_;
  Launcher launcher_;
  std::list<Entry> entries_;
};

// Those that exist on this host.
std::vector<gid_t> FindGroups(const std::vector<std::string>& names);

}  // namespace auxreel

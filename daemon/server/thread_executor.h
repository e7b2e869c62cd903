// Runs each of a RecordingTable's sources on a thread of this process. Owned by the server's
// thread.
#pragma once

#include <map>
#include <system_error>
#include <utility>

#include "daemon/recording/source_thread.h"
#include "daemon/server/recording_table.h"

namespace auxreel {

class ThreadExecutor final : public RecordingTable::Executor {
 public:
  explicit ThreadExecutor(Facilities facilities) : facilities_(facilities) {}

  [[nodiscard]] RecordingTable::Clock::time_point Now() const override {
    return RecordingTable::Clock::now();
  }

  Result<> Spawn(message::Id source, const RecordingConfig& config,
                 LiveSettings settings) override {
    try {
      threads_.try_emplace(source, source, config, std::move(settings), facilities_);
    } catch (const std::system_error& error) {
      return Refuse(Refusal::kLimitReached,
                    "cannot start a thread: {}.\nStop a recording, or raise the daemon's limits "
                    "(TasksMax=, ulimit -u).",
                    error.what());
    }
    return {};
  }

  void Send(message::Id source, message::ToThread message) override {
    threads_.at(source).Post(std::move(message));
  }

  void Abandon(message::Id source) override { threads_.at(source).Abandon(); }
  void Reap(message::Id source) override { threads_.erase(source); }

 private:
  const Facilities facilities_;
  std::map<message::Id, SourceThread> threads_;
};

}  // namespace auxreel

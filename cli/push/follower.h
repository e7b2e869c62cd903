// Sends the profiles of one of the daemon's recordings as they are kept. The daemon's history is
// its only queue, so an outage of any length costs no memory here. For the main thread.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/history/input_file.h"
#include "cli/push/bookmark.h"
#include "cli/push/sender.h"

namespace auxreel {

class HistoryFollower {
 public:
  struct Settings {
    std::string recording;
    std::optional<Date> since;
    std::optional<std::chrono::nanoseconds> max_age;
    bool once = false;  // End when all that is kept has been sent.
  };

  HistoryFollower(Client daemon, Settings settings, Bookmark& bookmark, ProfileSender& sender)
      : daemon_(std::move(daemon)),
        settings_(std::move(settings)),
        bookmark_(bookmark),
        sender_(sender) {}

  // Until the sender is stopped. Once the daemon has answered, it waits out the daemon's restarts.
  Result<> Run();

  // How many profiles were gone, damaged or too old when their turn came.
  [[nodiscard]] std::uint64_t missed() const { return missed_; }

 private:
  Result<Value> SendNewFiles();
  Result<> Take(const InputFile& file);
  Result<> Send(const InputFile& file, const LocalFile& local);
  void PassOver(const InputFile& file);
  void CountRemoved(const InputFile& next);
  [[nodiscard]] Date since() const { return settings_.since.value_or(bookmark_.start()); }
  void Miss(std::uint64_t count, std::string_view why);

  const Client daemon_;
  const Settings settings_;
  Bookmark& bookmark_;
  ProfileSender& sender_;
  std::uint64_t missed_ = 0;
  bool answered_ = false;      // By the daemon, ever.
  bool passing_over_ = false;  // The previous profile was too old.
  Result<> sending_;           // A failure here is final, and one of the daemon's may pass.
};

}  // namespace auxreel

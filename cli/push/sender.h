// Sends profiles to a store one at a time, and tries again as the protocol says. It reports on
// standard error. Owned by the main thread, but for Stop().
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <random>
#include <string>

#include "cli/push/protocols.h"

namespace auxreel {

class ProfileSender {
 public:
  struct Settings {
    std::string service;
    ProfileLabels labels;                               // They override a profile's own.
    std::optional<std::chrono::nanoseconds> retry_for;  // For one request. Without, for ever.
  };

  ProfileSender(HttpClient& http, const PushProtocol& protocol, Settings settings)
      : http_(http), protocol_(protocol), settings_(std::move(settings)) {}

  // Succeeds once the store has taken the profile or rejected it for good. After a failure, and
  // that includes Stop(), it is still to be sent.
  Result<> Send(StackProfile profile);

  // Ends each wait, and lets a request that is under way finish. Any thread may call it.
  void Stop();

  // False if it was stopped.
  bool Wait(std::chrono::nanoseconds time);

  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  [[nodiscard]] std::uint64_t rejected() const { return rejected_; }

 private:
  // Whether the store took it.
  Result<bool> Deliver(const HttpRequest& request, const std::string& what);

  HttpClient& http_;
  const PushProtocol& protocol_;
  const Settings settings_;
  std::minstd_rand jitter_{std::random_device()()};
  std::uint64_t sent_ = 0;
  std::uint64_t rejected_ = 0;

  std::mutex mutex_;
  std::condition_variable woken_;
  bool stopped_ = false;
};

}  // namespace auxreel

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/wire/value.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {

// Ahead of a command, runs it as a user who is in the socket's group and nothing more.
inline constexpr std::string_view kMember = "setpriv --reuid 60001 --regid 60001 --groups auxreel ";

// A test of the package, installed on a stock system: systemd as PID 1, and perf_event_paranoid
// at 3.
class Service : public GuestTest {
 protected:
  static void SetUpTestSuite();
  void TearDown() override;

  // Replaces the daemon's config, and has it reloaded.
  static void WriteConfig(const std::string& text);

  // Restarts the daemon with one of the package's drop-ins, until the test ends.
  void UseDropIn(std::string_view name);

  // These poll slowly: under emulation, polling takes the time of what it waits for.
  static bool Eventually(const std::function<bool()>& condition);
  static bool Eventually(const std::string& command);
  static bool Subscribed(std::size_t count);  // To recordings that run.

  static std::vector<Value> Recordings();

 private:
  bool has_drop_in_ = false;
};

}  // namespace auxreel::test

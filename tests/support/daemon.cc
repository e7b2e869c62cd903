#include "tests/support/daemon.h"

#include <unistd.h>

#include <csignal>

#include "base/check.h"
#include "proto/client/client.h"

namespace auxreel::test {

Daemon::Daemon(const TempDir& dir, std::string_view config, const std::string& prelude)
    : dir_(dir) {
  WriteConfig(config);
  process_ = std::make_unique<Process>(Here(prelude + "\nexec auxreeld --config auxreel.toml"));
  const auto listening = [&] { return CountOf(process_->err(), "listening on") > 0; };
  if (!WaitUntil([&] { return listening() || !process_->Running(); }) || !listening()) {
    CheckFailed(process_->err().c_str(), __FILE__, __LINE__);
  }
}

void Daemon::WriteConfig(std::string_view config) const {
  const bool needs_user = CountOf(config, "emulate =") > 0 && CountOf(config, "emulate_user") == 0;
  dir_.Write("auxreel.toml",
             fmt::format("[daemon]\nstate_dir = 'state'\n{}{}",
                         needs_user ? fmt::format("emulate_user = {}\n", geteuid()) : "", config));
}

std::string Daemon::Here(const std::string& command) const {
  return fmt::format("cd {}; export AUXREEL_SOCKET={}; {}", dir_.path(), socket(), command);
}

void Daemon::Reload(std::string_view config) const {
  const auto answers = [&] {
    const std::string log = process_->err();
    return CountOf(log, "reloaded the config") + CountOf(log, "keeping the old config");
  };
  const std::size_t before = answers();
  WriteConfig(config);
  process_->Signal(SIGHUP);
  AUXREEL_CHECK(WaitUntil([&] { return answers() > before; }));
}

Value Daemon::StatusOf(std::string_view recording) const {
  const Value status = Client(socket()).Call({"status"}).value_or(Value{});
  for (const Value& item : status["recordings"].items) {
    if (item["name"].text == recording) return item;
  }
  return {};
}

bool Daemon::Reaches(std::string_view recording, std::string_view state) const {
  return WaitUntil([&] { return StatusOf(recording)["state"].text == state; });
}

bool Daemon::HasSubscribers(std::string_view recording, std::size_t count) const {
  return WaitUntil([&] { return StatusOf(recording)["subscribers"].items.size() == count; });
}

}  // namespace auxreel::test

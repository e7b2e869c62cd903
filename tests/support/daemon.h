#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "proto/wire/value.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

// This build's auxreeld, running in `dir` with its socket, config and state there.
class Daemon {
 public:
  // `config` follows the line [daemon] and its state_dir. `prelude` is run by its shell first.
  // Without an emulate_user, commands are emulated as our user, who can get into `dir`.
  // Returns once it is listening.
  Daemon(const TempDir& dir, std::string_view config, const std::string& prelude = "");

  [[nodiscard]] std::string socket() const { return dir_ / "socket"; }
  [[nodiscard]] Process& process() const { return *process_; }

  // `command`, to be run in `dir` against this daemon.
  [[nodiscard]] std::string Here(const std::string& command) const;
  [[nodiscard]] Outcome Run(const std::string& command) const { return Shell(Here(command)); }

  // Returns once the daemon has taken the new config, or refused it.
  void Reload(std::string_view config) const;

  // The recording's item in the status. Null if there is none.
  [[nodiscard]] Value StatusOf(std::string_view recording) const;
  [[nodiscard]] bool Reaches(std::string_view recording, std::string_view state) const;
  [[nodiscard]] bool HasSubscribers(std::string_view recording, std::size_t count) const;

 private:
  void WriteConfig(std::string_view config) const;

  const TempDir& dir_;
  std::unique_ptr<Process> process_;
};

}  // namespace auxreel::test

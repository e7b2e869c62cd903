// The command line of auxreeld, as plain values. It is here, below both programs, because `auxreel
// manual` writes one completion script and the man pages for the two of them.
#pragma once

#include <string>
#include <string_view>

#include "recorder/options/arguments.h"

namespace auxreel {

inline constexpr std::string_view kDefaultConfigPath = "/etc/auxreel/auxreel.toml";

struct DaemonOptions {
  // Binds the options to this object.
  Arguments Declare() {
    Arguments arguments("auxreeld", "the recording service");
    arguments.Describe(
        "Runs the recordings of its config and those that clients ask for, and streams their "
        "events on a Unix socket. It stays in the foreground. SIGHUP reloads the config; SIGTERM "
        "ends every stream in order, then the daemon.");
    arguments.Value("--config", "FILE", config,
                    fmt::format("the default is {}, if it exists", kDefaultConfigPath));
    arguments.Value("--socket", "PATH", socket,
                    "the default is $AUXREEL_SOCKET, or else /run/auxreel/auxreel.sock");
    arguments.Flag("--check-config", check_config, "check the config and exit");
    arguments.Flag("--version", version, "print the version and exit");
    arguments.Example("auxreeld --socket /tmp/auxreel.sock --config my.toml",
                      "Run a daemon of your own, without root.");
    return arguments;
  }

  std::string config;
  std::string socket;
  bool check_config = false;
  bool version = false;
};

}  // namespace auxreel

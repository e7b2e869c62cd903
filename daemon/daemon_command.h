#pragma once

#include <string>

#include "base/result.h"
#include "daemon/config/config.h"
#include "recorder/options/arguments.h"

namespace auxreel {

// The command line of auxreeld.
class DaemonCommand {
 public:
  // Binds the options to this object.
  Arguments Declare();

  Result<> Run();

 private:
  [[nodiscard]] std::string ConfigPath() const;
  [[nodiscard]] Result<Config> Load() const;
  [[nodiscard]] Result<Config> LoadAndWarn() const;
  [[nodiscard]] Result<> CheckConfig() const;

  std::string config_;
  std::string socket_;
  bool check_config_ = false;
  bool version_ = false;
};

}  // namespace auxreel

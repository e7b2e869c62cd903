// auxreeld: checks its config, or serves.
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sysexits.h>

#include <csignal>

#include "base/escape.h"
#include "base/message.h"
#include "daemon/access/peer.h"
#include "daemon/config/config.h"
#include "daemon/log.h"
#include "daemon/recording/launcher.h"
#include "daemon/server/arbiter.h"
#include "daemon/server/server.h"
#include "daemon/worker/calls.h"
#include "daemon/worker/worker.h"
#include "proto/version.h"
#include "proto/wire/protocol.h"
#include "recorder/input.h"
#include "recorder/options/daemon_options.h"

namespace auxreel {
namespace {

std::vector<std::string> FindUnknownGroups(const Config& config) {
  std::vector<std::string> warnings;
  const auto check = [&](const std::vector<std::string>& groups, const std::string& where) {
    for (const std::string& group : groups) {
      if (FindGroup(group)) continue;
      warnings.push_back(fmt::format("{} names the group '{}', which this host lacks.", where,
                                     TerminalText(group)));
    }
  };
  check(config.admins, "admins");
  for (const auto& recording : config.recordings)
    check(recording.allow, "'" + recording.name + "'");
  return warnings;
}

void PrepareProcess() {
  // A handler, also where systemd ignores them, so that emulated commands start with the default.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, [](int) {});

  // We keep the capabilities that systemd gave us. The commands that we emulate must not get them.
  prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);

  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  // Batches are made and freed by the thousand: without this, each costs page faults.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  // Threads come and go with recordings. An arena of its own for each would keep up to that much
  // free memory at its top, which no trim gives back and which counts against max_memory.
  mallopt(M_ARENA_MAX, 1);
}

// The default file need not exist.
Result<Config> LoadAndWarn(const std::string& path, bool is_default) {
  auto config = LoadConfig(path);
  if (!config) return is_default && config.error().errnum == ENOENT ? Config{} : config;
  for (const std::string& warning : FindUnknownGroups(*config))
    WriteLog(LogLevel::kWarning, warning);
  return config;
}

Result<> CheckConfig(const std::string& path) {
  AUXREEL_ASSIGN(const Config config, LoadConfig(path));
  std::string errors;
  const auto add_error = [&](const std::string& text) {
    errors += fmt::format("{}{}:{}", errors.empty() ? "" : "\n", path, text);
  };
  // What only this host lacks is no fault of the config, which may be meant for another.
  std::vector<std::string> warnings = FindUnknownGroups(config);
  for (const RecordingConfig& recording : config.recordings) {
    if (KindOf(recording) != SourceKind::kKernel) continue;
    const auto planned = PlannedPtUse(recording.spec, /*user_only=*/false);
    if (planned) continue;
    const std::string& why = planned.error().message;
    if (planned.error().kind == ErrorKind::kUsage) {
      add_error(fmt::format("{}: recording '{}': {}", recording.line, recording.name, why));
    } else {
      warnings.push_back(fmt::format("'{}' cannot start on this host: {}", recording.name, why));
    }
  }
  for (const std::string& conflict : FindConflicts(config)) add_error(conflict);
  for (const std::string& warning : warnings) PrintMessage("auxreeld: warning", warning);
  if (!errors.empty()) return Fail("{}", errors);

  const std::size_t count = config.recordings.size();
  fmt::print("{} is valid: {} recording{}\n", path, count, count == 1 ? "" : "s");
  return {};
}

Result<> Main(std::span<const std::string> words) {
  DaemonOptions options;
  AUXREEL_ASSIGN(const bool proceed, options.Declare().Parse(words));
  if (!proceed) return {};
  if (options.version) {
    fmt::print("auxreeld {}\n", Version());
    return {};
  }
  const std::string path =
      options.config.empty() ? std::string(kDefaultConfigPath) : options.config;
  if (options.check_config) return CheckConfig(path);
  const auto load = [&] { return LoadAndWarn(path, options.config.empty()); };
  AUXREEL_ASSIGN(const Config config, load());
  PrepareProcess();
  AUXREEL_ASSIGN(Listener listener, Listener::Open(SocketPath(options.socket)));
  // This very program, also once a new release has taken its path.
  AUXREEL_ASSIGN(const auto launcher, Launcher::Start("/proc/self/exe"));
  Serve(std::move(listener), *launcher, config, load);
  return {};
}

}  // namespace
}  // namespace auxreel

int main(int argc, char** argv) {
  if (argc == 2 && argv[0] == std::string_view(auxreel::kWorkerName)) {
    return auxreel::RunWorker(argv[1]);
  }
  // Not 1 or 2, after which the unit is not restarted.
  auxreel::ExitWhenOutOfMemory("auxreeld", EX_OSERR);
  const auto done = auxreel::Main(std::vector<std::string>(argv + 1, argv + argc));
  return done ? 0 : auxreel::ReportError("auxreeld", done.error());
}

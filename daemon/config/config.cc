#include "daemon/config/config.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxConfigBytes = 1 << 20;
constexpr std::size_t kMaxNameLength = 64;
constexpr std::uint64_t kMinMemory = 32 << 20;
constexpr std::uint64_t kMinMemoryPerUser = 16 << 20;
constexpr std::chrono::years kLongestTimeout{10};  // Sums of longer ones could overflow.
constexpr std::uint64_t kMinBuffer = 64 << 10;
constexpr std::uint64_t kMinDisk = 64 << 10;
constexpr std::uint64_t kDefaultFiles = 16;

Option SizeKey(const char* name, std::uint64_t min, std::uint64_t& into) {
  return Named(name, "SIZE", "", SizeInto(into, min));
}

Option CountKey(const char* name, unsigned min, unsigned& into) {
  return Named(name, "N", "", NumberInto(into, min, 1'000'000));
}

Result<> SetCpuShare(std::string_view text, std::optional<double>& into) {
  const bool percent = text.ends_with('%');
  double number = 0;
  if (!Assign(Trim(text.substr(0, text.size() - (percent ? 1 : 0))), number) || number <= 0) {
    return Fail("'{}' is not a share of CPU. Write it in cores, like 1.5, or like \"50%\".", text);
  }
  into = percent ? number / 100 : number;
  return {};
}

Option CpuShareKey(const char* name, std::optional<double>& into) {
  return {.names = name,
          .value = "CORES",
          .set = [&into](std::string_view text) { return SetCpuShare(text, into); },
          .numeric = true};
}

Option TimeoutKey(const char* name, std::chrono::nanoseconds& into) {
  return {.names = name, .value = "TIME", .set = [&into](std::string_view text) -> Result<> {
            AUXREEL_TRY(Assign(text, into));
            if (into < std::chrono::seconds(1)) return Fail("the least is 1s.");
            into = std::min<std::chrono::nanoseconds>(into, kLongestTimeout);
            return {};
          }};
}

Result<> ExpectTable(const Value& value, std::string_view header) {
  if (value.type == Value::Type::kObject) return {};
  return FailAt(value, fmt::format("'{}' must be a table. Write its keys under a line [{}].",
                                   TerminalText(value.key), header));
}

Result<> ReadDaemon(const Value& table, Config& config) {
  Limits& limits = config.limits;
  Arguments keys("", "");
  keys.Value("--state-dir", "DIR", config.state_dir, "");
  keys.Add({.names = "--emulate-user",
            .value = "USER",
            .set = Into(config.emulate_user).set,
            .numeric = true});
  keys.Add(SizeKey("--max-memory", kMinMemory, limits.max_memory));
  keys.Add(SizeKey("--subscriber-buffer", kMinBuffer, limits.subscriber_buffer));
  std::uint64_t memory_per_user = 0;
  keys.Add(SizeKey("--max-memory-per-user", kMinMemoryPerUser, memory_per_user));
  keys.Add(CpuShareKey("--max-decode-cpu", limits.max_decode_cpu));
  keys.Add(CpuShareKey("--max-decode-cpu-per-user", limits.max_decode_cpu_per_user));
  keys.Add(TimeoutKey("--stall-timeout", limits.stall_timeout));
  keys.Add(TimeoutKey("--worker-timeout", limits.worker_timeout));
  keys.Add(CountKey("--max-clients", 1, limits.max_clients));
  keys.Add(CountKey("--max-clients-per-user", 0, limits.max_clients_per_user));
  keys.Add(CountKey("--max-recordings", 0, limits.max_recordings));
  keys.Add(CountKey("--max-recordings-per-user", 0, limits.max_recordings_per_user));
  keys.Add(Named("--max-filters", "N", "", NumberInto(limits.max_filters, 1, 1'000'000)));
  keys.Add(CountKey("--max-filters-per-user", 1, limits.max_filters_per_user));
  AUXREEL_TRY(ApplySettings(table, keys.options()));

  if (memory_per_user != 0) limits.max_memory_per_user = memory_per_user;
  if (memory_per_user > limits.max_memory) {
    return FailAt(table["max_memory_per_user"],
                  "max_memory_per_user: it is more than max_memory. Raise that too.");
  }
  if (limits.max_decode_cpu && limits.max_decode_cpu_per_user > limits.max_decode_cpu) {
    return FailAt(table["max_decode_cpu_per_user"],
                  "max_decode_cpu_per_user: it is more than max_decode_cpu. Raise that too.");
  }
  return {};
}

Result<> CheckSource(const RecordingConfig& recording) {
  RecordingSpec rest = recording.spec;
  rest.capture.command.clear();
  const int sources =
      int{recording.spec.emulate} + int{!recording.replay.empty()} + int{rest.HasTarget()};
  if (sources == 0) {
    return Fail(
        "has nothing to record. Give it one of: unit, cgroup, pid, tid, cpu, all_cpus, "
        "emulate, replay.");
  }
  if (sources > 1) return Fail("has more than one of: a target, emulate, replay. Keep one.");
  if (!recording.replay.empty() && (rest.capture != CaptureSpec{} || rest.duty)) {
    return Fail("replays a file, so it cannot also say what to record.");
  }
  if (!rest.flight.when.empty() && (rest.emulate || !recording.replay.empty() || rest.duty)) {
    return Fail("has `when`, which does not go with emulate, replay or duty.");
  }
  if (rest.flight.when.empty() && rest.flight.NeedsConditions()) {
    return Fail("has keep, cooldown or window, which need `when`.");
  }
  if (recording.spec.emulate && rest.duty) return Fail("is emulated, so it takes no duty.");
  return {};
}

// With `profile`, max_disk is for the profiles. Only `rotate` adds files of events, which get half.
void ShareDisk(Rotation& rotation, HistorySpec& history) {
  history.folder = rotation.folder;
  if (rotation.total_bytes == 0) return;
  const std::uint64_t for_events = rotation.file_bytes != 0 ? rotation.total_bytes / 2 : 0;
  history.max_bytes = std::exchange(rotation.total_bytes, for_events) - for_events;
}

Result<RecordingConfig> ReadRecording(const Value& table, const Config& config,
                                      const std::filesystem::path& folder) {
  AUXREEL_TRY(ExpectTable(table, "recording.NAME"));
  if (const auto named = CheckRecordingName(table.key); !named) {
    return FailAt(table, named.error().message);
  }
  RecordingConfig recording{.name = table.key, .line = table.line, .fingerprint = ToJson(table)};
  RecordingSpec& spec = recording.spec;
  std::string start;
  Rotation rotation{.folder = config.state_dir + "/" + recording.name};

  Arguments keys("", "");
  DeclareOptions(
      keys, spec,
      option_set::kWhat | option_set::kTriggers | option_set::kDecode | option_set::kHistory);
  keys.Flag("--ipc", spec.output.ipc, "");
  keys.Value("--emulate", "WORD", spec.capture.command, "");
  keys.Value("--replay", "FILE", recording.replay, "");
  keys.Value("--allow", "GROUP", recording.allow, "");
  keys.Choice("--start", "always|on-subscribe", start, "");
  keys.Add(SizeKey("--max-disk", kMinDisk, rotation.total_bytes));
  keys.Add(SizeKey("--rotate", kMinDisk / kDefaultFiles, rotation.file_bytes));
  AUXREEL_TRY(ApplySettings(table, keys.options()));

  spec.emulate = !spec.capture.command.empty();
  if (const auto checked = CheckSource(recording); !checked) {
    return FailAt(table, fmt::format("recording '{}' {}", table.key, checked.error().message));
  }
  if (const auto checked = spec.CheckHistory(); !checked) {
    return FailAt(table, fmt::format("recording '{}': {}", table.key, checked.error().message));
  }
  if (spec.history.interval) {
    ShareDisk(rotation, spec.history);
    recording.fingerprint += rotation.folder;
  }
  if (spec.emulate) recording.fingerprint += recording.emulate_user = config.emulate_user;
  if (!recording.replay.empty()) recording.replay = folder / recording.replay;
  if (!spec.decode.symfs.empty()) spec.decode.symfs = folder / spec.decode.symfs;
  if (!spec.flight.when.empty()) {
    if (rotation.file_bytes != 0) {
      return FailAt(table["rotate"], "rotate: with `when`, each snapshot is a file of its own.");
    }
    spec.flight.folder = rotation.folder;
    if (rotation.total_bytes != 0) spec.flight.max_disk = rotation.total_bytes;
    recording.fingerprint += rotation.folder;
  } else if (rotation.total_bytes != 0 || rotation.file_bytes != 0) {
    if (rotation.total_bytes == 0) rotation.total_bytes = rotation.file_bytes * kDefaultFiles;
    if (rotation.file_bytes == 0) rotation.file_bytes = rotation.total_bytes / kDefaultFiles;
    if (rotation.file_bytes > rotation.total_bytes / 2) {
      return FailAt(table["rotate"],
                    "rotate: it must be at most half of max_disk, or a quarter with `profile`.");
    }
    recording.fingerprint += rotation.folder;
    recording.rotation = rotation;
  }
  // A file that is replayed to nobody is over at once.
  recording.on_subscribe = start.empty() ? !recording.replay.empty() && recording.folder().empty()
                                         : start == "on-subscribe";
  return recording;
}

Result<Config> ReadConfig(std::string_view text, const std::filesystem::path& folder) {
  AUXREEL_ASSIGN(const Value root, ParseToml(text));
  for (const Value& table : root.items) {
    if (const auto known = CheckChoice(table.key, "daemon|access|recording"); !known) {
      return FailAt(table, "the table " + known.error().message);
    }
    AUXREEL_TRY(ExpectTable(table, table.key == "recording" ? "recording.NAME" : table.key));
  }
  Config config;
  AUXREEL_TRY(ReadDaemon(root["daemon"], config));
  config.state_dir = folder / config.state_dir;
  const Option admins = Named("--admins", "GROUP", "", Into(config.admins));
  AUXREEL_TRY(ApplySettings(root["access"], {&admins, 1}));
  for (const Value& table : root["recording"].items) {
    if (config.recordings.size() == config.limits.max_recordings) {
      return FailAt(table, fmt::format("there are more than {} recordings. Raise max_recordings.",
                                       config.limits.max_recordings));
    }
    AUXREEL_ASSIGN(RecordingConfig recording, ReadRecording(table, config, folder));
    config.recordings.push_back(std::move(recording));
  }
  return config;
}

}  // namespace

SourceKind KindOf(const RecordingConfig& config) {
  if (!config.replay.empty()) return SourceKind::kReplay;
  return config.spec.emulate ? SourceKind::kEmulator : SourceKind::kKernel;
}

Result<> CheckRecordingName(std::string_view name) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (name.empty() || name.size() > kMaxNameLength || !std::ranges::all_of(name, plain) ||
      name[0] == '.' || name[0] == '-' || name.starts_with(kPrivatePrefix)) {
    return Fail(ErrorKind::kUsage,
                "'{}' cannot name a recording. Use up to {} ASCII letters, digits, '-', '_' and "
                "'.', and do not start with '-', '.' or '{}'.",
                TerminalText(name.substr(0, kMaxNameLength)), kMaxNameLength, kPrivatePrefix);
  }
  return {};
}

Result<Config> ParseConfig(std::string_view text, const std::string& path) {
  auto config = ReadConfig(text, std::filesystem::path(path).parent_path());
  if (!config) return Fail("{}:{}", path, config.error().message);
  return config;
}

Result<Config> LoadConfig(const std::string& path) {
  AUXREEL_ASSIGN(const std::string text, ReadFile(path, kMaxConfigBytes));
  return ParseConfig(text, path);
}

}  // namespace auxreel

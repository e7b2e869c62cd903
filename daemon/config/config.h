// The config file as plain values, which any thread may copy. docs/config.md describes the keys.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/wire/value.h"
#include "recorder/options/recording_spec.h"
#include "recorder/rotating_folder.h"

namespace auxreel {

struct Limits {
  std::uint64_t max_memory = std::uint64_t{512} << 20;
  std::uint64_t subscriber_buffer = std::uint64_t{8} << 20;
  std::optional<double> max_decode_cpu;  // In cores.
  std::optional<std::uint64_t> max_memory_per_user;
  std::optional<double> max_decode_cpu_per_user;
  std::chrono::nanoseconds stall_timeout = std::chrono::seconds(30);
  std::chrono::nanoseconds worker_timeout = std::chrono::seconds(10);
  unsigned max_clients = 512;
  unsigned max_clients_per_user = 128;
  unsigned max_recordings = 64;
  unsigned max_recordings_per_user = 4;
  std::optional<unsigned> max_filters;
  unsigned max_filters_per_user = 16;

  // An encoder with its caches can come to this much.
  static constexpr std::uint64_t kMemoryPerFilter = 8 << 20;
  [[nodiscard]] std::uint64_t Filters() const {
    return max_filters ? *max_filters : max_memory / kMemoryPerFilter;
  }

  // The two defaults are half of the whole.
  [[nodiscard]] std::uint64_t MemoryPerUser() const {
    return max_memory_per_user.value_or(max_memory / 2);
  }
  [[nodiscard]] std::optional<double> DecodeCpuPerUser() const {
    if (max_decode_cpu_per_user || !max_decode_cpu) return max_decode_cpu_per_user;
    return *max_decode_cpu / 2;
  }
};

// A recording of the daemon, as the config or a request describes it.
struct RecordingConfig {
  std::string name;
  RecordingSpec spec;
  std::string replay;
  std::string emulate_user;        // Empty for the default.
  std::vector<std::string> allow;  // Groups.
  bool on_subscribe = false;
  std::optional<Rotation> rotation;

  unsigned line = 0;
  std::string fingerprint;  // Equal across a reload if nothing about it has changed.

  // Where it writes profiles, rotating files or snapshots. Empty if it writes none.
  [[nodiscard]] const std::string& folder() const {
    if (spec.history.interval) return spec.history.folder;
    return rotation ? rotation->folder : spec.flight.folder;
  }
};

enum class SourceKind { kKernel, kEmulator, kReplay };
SourceKind KindOf(const RecordingConfig& config);

struct Config {
  std::string state_dir = "/var/lib/auxreel";
  std::string emulate_user;
  Limits limits;
  std::vector<std::string> admins;          // Groups.
  std::vector<RecordingConfig> recordings;  // In the order of the file.
};

// Errors start with "`path`:LINE: ". Relative paths in the text are taken from `path`'s folder.
Result<Config> ParseConfig(std::string_view text, const std::string& path);
Result<Config> LoadConfig(const std::string& path);

Result<> CheckRecordingName(std::string_view name);

// What the names of private recordings start with, and no others.
inline constexpr std::string_view kPrivatePrefix = "private-";

// Every value has its line, and members are in the order of the text. An error starts "LINE: ".
Result<Value> ParseToml(std::string_view text);

}  // namespace auxreel

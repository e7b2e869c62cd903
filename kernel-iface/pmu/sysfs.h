#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/record/attr.h"

// What sysfs says of PMUs and CPUs. Paths are arguments, so that tests can pass fixture folders.
namespace auxreel {

using CpuList = std::vector<std::int32_t>;  // Ascending.

// "0,2-3"
Result<CpuList> ParseCpuList(std::string_view text);
std::string FormatCpuList(const CpuList& cpus);

// None if the file cannot be read.
CpuList ReadCpuList(const std::string& path);

// Where a term's value goes in an attr: a file in a PMU's format/ folder.
struct FormatField {
  unsigned word = 0;  // 0 for config, 1 for config1, ...
  std::uint64_t mask = 0;

  // "config:14-17", "config1:0-7,32"
  static std::optional<FormatField> Parse(std::string_view text);

  [[nodiscard]] std::uint64_t max() const;
  [[nodiscard]] std::uint64_t Get(const Attr& attr) const;
  void Set(Attr& attr, std::uint64_t value) const;
};

struct Pmu {
  std::string name;
  std::string folder;
  std::uint32_t type = 0;
  CpuList cpus;       // Those on which its events can be opened. None: all.
  bool core = false;  // It counts cycles, instructions and the like.
  std::map<std::string, FormatField> format;
  std::map<std::string, std::string> aliases;  // Named events, and the terms that they stand for.

  // A file in caps/; zero if there is none.
  [[nodiscard]] std::uint64_t Capability(std::string_view capability) const;
};

class PmuCatalog {
 public:
  PmuCatalog() = default;

  // Reads `sysfs`/bus/event_source/devices.
  explicit PmuCatalog(const std::string& sysfs);

  [[nodiscard]] const Pmu* Find(std::string_view name) const;

  // One on most hosts, one for each core type on a hybrid CPU, and none in many virtual machines.
  [[nodiscard]] std::vector<const Pmu*> Cores() const;

  [[nodiscard]] const std::vector<Pmu>& all() const { return pmus_; }

 private:
  std::vector<Pmu> pmus_;
};

}  // namespace auxreel

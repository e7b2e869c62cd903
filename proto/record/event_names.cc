#include "proto/record/event_names.h"

#include <linux/perf_event.h>

#include <array>

#include <fmt/core.h>

#include "base/text.h"

namespace auxreel {
namespace {

struct Spelling {
  const char* name;
  const char* alias = "";
};

// Each table is in the order of its configs.
constexpr auto kHardware = std::to_array<Spelling>({
    {"cycles", "cpu-cycles"},
    {"instructions"},
    {"cache-references"},
    {"cache-misses"},
    {"branches", "branch-instructions"},
    {"branch-misses"},
    {"bus-cycles"},
    {"stalled-cycles-frontend", "idle-cycles-frontend"},
    {"stalled-cycles-backend", "idle-cycles-backend"},
    {"ref-cycles"},
});

constexpr auto kSoftware = std::to_array<Spelling>({
    {"cpu-clock"},
    {"task-clock"},
    {"page-faults", "faults"},
    {"context-switches", "cs"},
    {"cpu-migrations", "migrations"},
    {"minor-faults"},
    {"major-faults"},
    {"alignment-faults"},
    {"emulation-faults"},
    {"dummy"},
    {"bpf-output"},
    {"cgroup-switches"},
});

constexpr std::array kCaches{"L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"};

// Accesses, then misses.
constexpr std::array<std::array<const char*, 2>, 3> kCacheOperations{{
    {"loads", "load-misses"},
    {"stores", "store-misses"},
    {"prefetches", "prefetch-misses"},
}};

std::vector<GenericEvent> MakeGenericEvents() {
  std::vector<GenericEvent> events;
  events.reserve(kHardware.size() + kSoftware.size() +
                 kCaches.size() * kCacheOperations.size() * 2);
  for (std::uint64_t config = 0; const Spelling& spelling : kHardware) {
    events.push_back({spelling.name, spelling.alias, PERF_TYPE_HARDWARE, config++});
  }
  for (std::uint64_t config = 0; const Spelling& spelling : kSoftware) {
    events.push_back({spelling.name, spelling.alias, PERF_TYPE_SOFTWARE, config++});
  }
  for (std::uint64_t cache = 0; cache < kCaches.size(); ++cache) {
    for (std::uint64_t operation = 0; operation < kCacheOperations.size(); ++operation) {
      for (const std::uint64_t miss : {0U, 1U}) {
        events.push_back({fmt::format("{}-{}", kCaches[cache], kCacheOperations[operation][miss]),
                          "", PERF_TYPE_HW_CACHE, cache | operation << 8 | miss << 16});
      }
    }
  }
  return events;
}

}  // namespace

const std::vector<GenericEvent>& GenericEvents() {
  static const std::vector<GenericEvent> events = MakeGenericEvents();
  return events;
}

std::optional<GenericEvent> FindGenericEvent(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const GenericEvent& event : GenericEvents()) {
    if (name == event.name || name == event.alias) return event;
  }
  if (!name.starts_with('r')) return std::nullopt;
  const auto config = ParseUnsigned(name.substr(name.starts_with("r0x") ? 3 : 1), 16);
  if (!config) return std::nullopt;
  return GenericEvent{std::string(name), "", PERF_TYPE_RAW, *config};
}

}  // namespace auxreel

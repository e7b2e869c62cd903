#include "proto/perfdata/attrs.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "proto/perfdata/byte_order.h"
#include "proto/record/sample.h"

namespace auxreel {
namespace {

// By offset, since the names of reserved fields change with the system's headers.
constexpr std::size_t kFlagsOffset = 40;
constexpr std::size_t kAuxActionOffset = 116;
constexpr std::uint64_t kPortableFlags = (std::uint64_t{1} << 38) - 1;
constexpr std::uint64_t kDeferFlags = std::uint64_t{3} << 38;

// clang-format off
constexpr auto kHardwareNames = std::to_array<std::string_view>({
    "cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
    "bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles"});
constexpr auto kSoftwareNames = std::to_array<std::string_view>({
    "cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults",
    "major-faults", "alignment-faults", "emulation-faults", "dummy", "bpf-output",
    "cgroup-switches"});
constexpr auto kCacheNames = std::to_array<std::string_view>({
    "L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"});
constexpr auto kCacheResults = std::to_array<std::string_view>({
    "loads", "load-misses", "stores", "store-misses", "prefetches", "prefetch-misses"});
// clang-format on

std::string BaseName(const Attr& attr) {
  const std::uint64_t config = attr.config & PERF_HW_EVENT_MASK;  // Above it is a hybrid CPU's PMU.
  if (attr.type == PERF_TYPE_HARDWARE && config < kHardwareNames.size()) {
    return std::string(kHardwareNames[config]);
  }
  if (attr.type == PERF_TYPE_SOFTWARE && config < kSoftwareNames.size()) {
    return std::string(kSoftwareNames[config]);
  }
  if (attr.type == PERF_TYPE_HW_CACHE) {
    const std::uint64_t cache = config & 0xff;
    const std::uint64_t result = (config >> 8 & 0xff) * 2 + (config >> 16);
    if (cache < kCacheNames.size() && result < kCacheResults.size()) {
      return fmt::format("{}-{}", kCacheNames[cache], kCacheResults[result]);
    }
  }
  if (attr.type == PERF_TYPE_RAW) return fmt::format("r{:x}", attr.config);
  if (attr.type == PERF_TYPE_BREAKPOINT) return fmt::format("mem:{:#x}", attr.bp_addr);
  return fmt::format("type{}/config={:#x}/", attr.type, attr.config);
}

}  // namespace

Attr LoadAttr(ByteSpan bytes, bool swapped) {
  Attr attr;
  const std::size_t size = std::min(bytes.size(), sizeof attr);
  std::ranges::copy(bytes.first(size), std::as_writable_bytes(std::span(&attr, 1)).begin());
  if (swapped) SwapAttr(attr);
  attr.size = static_cast<std::uint32_t>(size);
  return attr;
}

void AppendPortableAttr(const Attr& attr, Bytes& out) {
  Attr portable = attr;
  portable.size = kPortableAttrSize;
  portable.branch_sample_type &= kSampleBranchCounters - 1;

  const auto bytes = std::as_writable_bytes(std::span(&portable, 1)).first(kPortableAttrSize);
  Store(&bytes[kFlagsOffset], Load<std::uint64_t>(&bytes[kFlagsOffset]) & kPortableFlags);
  Store(&bytes[kAuxActionOffset], std::uint32_t{0});
  Append(out, bytes);
}

bool HasBranchCounters(const EventTable& events) {
  return std::ranges::any_of(events, [](const EventInfo& event) {
    return (event.attr.branch_sample_type & kSampleBranchCounters) != 0;
  });
}

Bytes WithoutBranchCounters(const EventTable& events, ByteSpan records) {
  Bytes out;
  for (const Record record : Records(records)) {
    const auto owner =
        record.type() == PERF_RECORD_SAMPLE ? events.FindOwner(record) : std::nullopt;
    Sample sample = owner ? ParseSample(events[*owner].attr, record).value_or(Sample{}) : Sample{};
    if (std::exchange(sample.branch_counters, {}).empty()) {
      Append(out, record.bytes());
    } else {
      AppendSample(events[*owner].attr, sample, out);
    }
  }
  return out;
}

bool DefersCallchains(const Attr& attr) {
  const ByteSpan bytes = std::as_bytes(std::span(&attr, 1));
  return (Load<std::uint64_t>(&bytes[kFlagsOffset]) & kDeferFlags) != 0;
}

std::string DeriveEventName(const Attr& attr, const TracingData& tracepoints) {
  if (attr.type == PERF_TYPE_TRACEPOINT) {
    const std::string name = TracepointName(tracepoints, attr.config);
    return name.empty() ? fmt::format("tracepoint:{}", attr.config) : name;
  }
  std::string modifiers;
  if (attr.exclude_kernel != 0 || attr.exclude_user != 0 || attr.exclude_hv != 0) {
    if (attr.exclude_kernel == 0) modifiers += 'k';
    if (attr.exclude_user == 0) modifiers += 'u';
    if (attr.exclude_hv == 0) modifiers += 'h';
  }
  modifiers.append(attr.precise_ip, 'p');
  // perf leaves guests out of an event that has no modifiers, and names only what differs from
  // that.
  if (attr.exclude_host != 0 || (attr.exclude_guest != 0) != modifiers.empty()) {
    if (attr.exclude_host == 0) modifiers += 'H';
    if (attr.exclude_guest == 0) modifiers += 'G';
  }
  return modifiers.empty() ? BaseName(attr) : BaseName(attr) + ":" + modifiers;
}

}  // namespace auxreel

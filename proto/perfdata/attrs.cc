#include "proto/perfdata/attrs.h"

#include <algorithm>
#include <utility>

#include "proto/perfdata/byte_order.h"
#include "proto/record/event_names.h"
#include "proto/record/sample.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kPortableFlags = (std::uint64_t{1} << 38) - 1;
constexpr std::uint64_t kDeferFlags = std::uint64_t{3} << 38;

std::string BaseName(const Attr& attr) {
  const std::uint64_t config = attr.config & PERF_HW_EVENT_MASK;  // Above it is a hybrid CPU's PMU.
  for (const GenericEvent& event : GenericEvents()) {
    if (event.type == attr.type && event.config == config) return event.name;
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
  Store(&bytes[kAttrFlagsOffset], Load<std::uint64_t>(&bytes[kAttrFlagsOffset]) & kPortableFlags);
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
  return (Load<std::uint64_t>(&bytes[kAttrFlagsOffset]) & kDeferFlags) != 0;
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

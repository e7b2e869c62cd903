#include "proto/perfdata/features.h"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "base/byte_cursor.h"
#include "base/text.h"
#include "proto/perfdata/attrs.h"
#include "proto/perfdata/byte_order.h"
#include "proto/perfdata/format.h"
#include "proto/record/build_id.h"
#include "proto/record/record_builder.h"
#include "proto/version.h"

namespace auxreel {
namespace {

constexpr std::uint16_t kBuildIdHasSize = 1 << 15;  // In misc.

std::string UpToNul(ByteSpan bytes) {
  const std::string_view text = AsText(bytes);
  return std::string(text.substr(0, text.find('\0')));
}

void ReadList(ByteCursor& in, const auto& read_item) {
  for (auto count = in.Read<std::uint32_t>(); count > 0 && in.ok(); --count) read_item();
}

void ReadEventNames(ByteCursor& in, bool swapped, EventTable& events) {
  const auto count = in.Read<std::uint32_t>();
  const auto attr_size = in.Read<std::uint32_t>();
  for (std::size_t position = 0; position < count; ++position) {
    in.Skip(attr_size);
    const auto id_count = in.Read<std::uint32_t>();
    std::string name = ReadFeatureString(in);
    const auto first_id = ByteCursor(in.Take(id_count, 8), swapped).Read<std::uint64_t>();
    if (!in.ok()) return;
    const std::size_t event =
        (first_id != 0 ? events.FindId(first_id) : std::nullopt).value_or(position);
    if (event < events.size()) events.Rename(event, std::move(name));
  }
}

// Entries have a record's header, with type 0 and not always a size that a record could have.
bool ReadBuildIds(ByteSpan section, bool swapped, Session& session) {
  session.build_ids.clear();
  while (!section.empty()) {
    ByteCursor in(section, swapped);
    const perf_event_header header{in.Read<std::uint32_t>(), in.Read<std::uint16_t>(),
                                   in.Read<std::uint16_t>()};
    if (header.size < sizeof header || header.size > section.size() ||
        !ReadBuildId({.header = header, .bytes = section.first(header.size)}, swapped, session)) {
      return false;
    }
    section = section.subspan(header.size);
  }
  return true;
}

// These tell how one file is laid out, and would be false of any other.
bool DescribesLayout(unsigned bit) {
  return bit == feature::kBranchStack || bit == feature::kAuxtrace || bit == feature::kStat ||
         bit == feature::kDirFormat || bit == feature::kCompressed;
}

void KeepFeature(unsigned bit, ByteSpan section, bool swapped, Session& session) {
  if (bit == 0 || bit >= feature::kPortableEnd || DescribesLayout(bit)) return;
  Bytes copy(section.begin(), section.end());
  if (swapped && !SwapFeature(bit, session.cpus_available, copy)) return;
  session.other_features[bit] = std::move(copy);
}

void AppendCount(Bytes& out, std::size_t count) {
  AppendValue(out, static_cast<std::uint32_t>(count));
}

void AppendString(Bytes& out, std::string_view text) {
  const std::size_t size = AlignUp(text.size() + 1, 64);
  AppendCount(out, size);
  Append(out, AsBytes(text));
  out.resize(out.size() + size - text.size());
}

void AppendEventDescriptions(Bytes& out, const EventTable& events) {
  AppendCount(out, events.size());
  AppendCount(out, kPortableAttrSize);
  for (const EventInfo& event : events) {
    AppendPortableAttr(event.attr, out);
    AppendCount(out, event.instances.size());
    AppendString(out, event.name);
    for (const EventInstance& instance : event.instances) AppendValue(out, instance.id);
  }
}

ByteCursor SectionOf(const Session& session, unsigned bit) {
  const auto section = session.other_features.find(bit);
  return ByteCursor(section == session.other_features.end() ? ByteSpan() : section->second);
}

// Lists such as "0-3,8". Gives for each CPU the number of its list.
std::map<std::int32_t, std::uint32_t> ReadSiblings(ByteCursor& in) {
  constexpr std::uint64_t kMaxCpus = 65536;
  std::map<std::int32_t, std::uint32_t> groups;
  const auto count = in.Read<std::uint32_t>();
  for (std::uint32_t group = 0; group < count && in.ok(); ++group) {
    const std::string list = ReadFeatureString(in);
    for (const std::string_view range : Split(Trim(list), ',')) {
      const std::uint64_t first =
          ParseUnsigned(range.substr(0, range.find('-'))).value_or(kMaxCpus);
      const std::uint64_t last = ParseUnsigned(range.substr(range.find('-') + 1)).value_or(0);
      for (std::uint64_t cpu = first; cpu <= last && cpu < kMaxCpus; ++cpu) {
        if (!groups.emplace(cpu, group).second) break;
      }
    }
  }
  return groups;
}

}  // namespace

std::string_view feature::NameOf(unsigned bit) {
  // clang-format off
  static constexpr auto kNames = std::to_array<std::string_view>({
      "", "TRACING_DATA", "BUILD_ID", "HOSTNAME", "OSRELEASE", "VERSION", "ARCH", "NRCPUS",
      "CPUDESC", "CPUID", "TOTAL_MEM", "CMDLINE", "EVENT_DESC", "CPU_TOPOLOGY", "NUMA_TOPOLOGY",
      "BRANCH_STACK", "PMU_MAPPINGS", "GROUP_DESC", "AUXTRACE", "STAT", "CACHE", "SAMPLE_TIME",
      "MEM_TOPOLOGY", "CLOCKID", "DIR_FORMAT", "BPF_PROG_INFO", "BPF_BTF", "COMPRESSED",
      "CPU_PMU_CAPS", "CLOCK_DATA", "HYBRID_TOPOLOGY", "PMU_CAPS"});
  // clang-format on
  return bit < kNames.size() ? kNames[bit] : "";
}

std::string ReadFeatureString(ByteCursor& in) { return UpToNul(in.Take(in.Read<std::uint32_t>())); }

bool ReadFeature(unsigned bit, ByteSpan section, bool swapped, Session& session) {
  if (section.empty()) return true;  // perf leaves a section so when it could not find out.
  ByteCursor in(section, swapped);
  switch (bit) {
    case feature::kTracingData:
      if (!ParseTracingData(section)) return false;
      session.tracing_data.assign(section.begin(), section.end());
      break;
    case feature::kBuildId:
      return ReadBuildIds(section, swapped, session);
    case feature::kHostname:
      session.hostname = ReadFeatureString(in);
      break;
    case feature::kOsRelease:
      session.os_release = ReadFeatureString(in);
      break;
    case feature::kArch:
      session.arch = ReadFeatureString(in);
      break;
    case feature::kCpuId:
      session.cpu_id = ReadFeatureString(in);
      break;
    case feature::kNrCpus:
      session.cpus_available = in.Read<std::uint32_t>();
      session.cpus_online = in.Read<std::uint32_t>();
      break;
    case feature::kCommandLine:
      session.command_line.clear();
      ReadList(in, [&] { session.command_line.push_back(ReadFeatureString(in)); });
      break;
    case feature::kEventDesc:
      ReadEventNames(in, swapped, session.events);
      break;
    case feature::kPmuMappings:
      ReadList(in, [&] {
        const auto type = in.Read<std::uint32_t>();
        session.pmu_names[type] = ReadFeatureString(in);
      });
      break;
    default:
      KeepFeature(bit, section, swapped, session);
  }
  return in.ok();
}

std::map<unsigned, Bytes> WriteFeatures(const Session& session) {
  std::map<unsigned, Bytes> sections(session.other_features.begin(),
                                     session.other_features.lower_bound(feature::kPortableEnd));
  const auto fresh = [&](unsigned bit) -> Bytes& { return sections[bit] = {}; };

  if (!session.tracing_data.empty()) fresh(feature::kTracingData) = session.tracing_data;
  for (const FileBuildId& file : session.build_ids)
    AppendBuildId(0, file, sections[feature::kBuildId]);
  // Even if empty: perf tells the feature map's byte order by this bit.
  AppendString(fresh(feature::kHostname), session.hostname);
  if (!session.os_release.empty()) AppendString(fresh(feature::kOsRelease), session.os_release);
  if (!session.arch.empty()) AppendString(fresh(feature::kArch), session.arch);
  if (!session.cpu_id.empty()) AppendString(fresh(feature::kCpuId), session.cpu_id);
  if (!sections.contains(feature::kVersion)) {
    AppendString(fresh(feature::kVersion), fmt::format("auxreel {}", Version()));
  }
  if (session.cpus_available != 0) {
    AppendValue(fresh(feature::kNrCpus), std::array{session.cpus_available, session.cpus_online});
  }
  if (!session.command_line.empty()) {
    Bytes& out = fresh(feature::kCommandLine);
    AppendCount(out, session.command_line.size());
    for (const std::string& word : session.command_line) AppendString(out, word);
  }
  if (session.events.size() > 0)
    AppendEventDescriptions(fresh(feature::kEventDesc), session.events);
  if (!session.pmu_names.empty()) {
    Bytes& out = fresh(feature::kPmuMappings);
    AppendCount(out, session.pmu_names.size());
    for (const auto& [type, name] : session.pmu_names) {
      AppendValue(out, type);
      AppendString(out, name);
    }
  }
  if (std::ranges::any_of(session.events, [](const EventInfo& event) {
        return event.attr.Has(PERF_SAMPLE_BRANCH_STACK);
      })) {
    fresh(feature::kBranchStack);
  }
  return sections;
}

bool ReadBuildId(const StoredRecord& record, bool swapped, Session& session) {
  ByteCursor in(record.body(), swapped);
  FileBuildId file{.pid = in.Read<std::int32_t>()};
  const ByteSpan id = in.Take(file.id.bytes.size());
  const std::size_t size = in.Read<std::uint8_t>();
  in.Skip(3);
  if (!in.ok()) return false;
  const bool sized = (record.header.misc & kBuildIdHasSize) != 0;
  file.id = MakeBuildId(id.first(sized ? std::min(size, id.size()) : id.size()));
  file.path = UpToNul(in.rest());
  file.cpu_mode = record.header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
  session.build_ids.push_back(std::move(file));
  return true;
}

void AppendBuildId(std::uint32_t type, const FileBuildId& file, Bytes& out) {
  RecordBuilder record(out, type, file.cpu_mode | kBuildIdHasSize);
  record.Put(file.pid, file.id.bytes, file.id.size, std::array<std::uint8_t, 3>{});
  record.PutText(file.path);
}

std::string CpuDescription(const Session& session) {
  ByteCursor in = SectionOf(session, feature::kCpuDesc);
  return std::string(Trim(ReadFeatureString(in)));
}

std::vector<std::int32_t> CpusByTopology(const Session& session) {
  ByteCursor in = SectionOf(session, feature::kCpuTopology);
  const auto packages = ReadSiblings(in);
  auto cores = ReadSiblings(in);
  std::vector<std::int32_t> cpus;
  cpus.reserve(packages.size());
  for (const auto& [cpu, package] : packages) cpus.push_back(cpu);
  std::ranges::stable_sort(
      cpus, {}, [&](std::int32_t cpu) { return std::pair(packages.at(cpu), cores[cpu]); });
  return cpus;
}

}  // namespace auxreel

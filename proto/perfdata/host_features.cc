#include "proto/perfdata/host_features.h"

#include <algorithm>
#include <map>

#include "base/byte_cursor.h"
#include "base/text.h"
#include "proto/perfdata/features.h"
#include "proto/perfdata/format.h"

namespace auxreel {
namespace {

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

#include "kernel-iface/pmu/sysfs.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxCpus = 8192;

constexpr std::array<std::string_view, 5> kConfigWords{"config", "config1", "config2", "config3",
                                                       "config4"};
constexpr std::array<std::size_t, 5> kConfigOffsets{8, 56, 64, 128, 136};

struct Range {
  std::uint64_t first;
  std::uint64_t last;
};

// "1,4-7", with every number below `limit`.
std::optional<std::vector<Range>> ParseRanges(std::string_view text, std::uint64_t limit) {
  std::vector<Range> ranges;
  for (const std::string_view piece : Split(Trim(text), ',')) {
    const std::size_t dash = piece.find('-');
    const auto first = ParseUnsigned(Trim(piece.substr(0, dash)), 10);
    const auto last = dash == piece.npos ? first : ParseUnsigned(Trim(piece.substr(dash + 1)), 10);
    if (!first || !last || *first > *last || *last >= limit) return std::nullopt;
    ranges.push_back({*first, *last});
  }
  if (ranges.empty()) return std::nullopt;
  return ranges;
}

Pmu ReadPmu(const std::string& name, const std::string& folder, std::uint32_t type) {
  Pmu pmu{.name = name, .folder = folder, .type = type, .cpus = ReadCpuList(folder + "/cpus")};
  pmu.core = name == "cpu" || !pmu.cpus.empty();
  if (!pmu.core) pmu.cpus = ReadCpuList(folder + "/cpumask");
  for (const std::string& term : ListFolder(folder + "/format")) {
    const auto text = ReadSetting(fmt::format("{}/format/{}", folder, term));
    if (const auto field = FormatField::Parse(text.value_or(""))) pmu.format[term] = *field;
  }
  for (const std::string& alias : ListFolder(folder + "/events")) {
    if (alias.ends_with(".scale") || alias.ends_with(".unit") || alias.ends_with(".per-pkg") ||
        alias.ends_with(".snapshot")) {
      continue;
    }
    if (auto terms = ReadSetting(fmt::format("{}/events/{}", folder, alias))) {
      pmu.aliases[alias] = *std::move(terms);
    }
  }
  return pmu;
}

}  // namespace

Result<CpuList> ParseCpuList(std::string_view text) {
  auto ranges = ParseRanges(text, kMaxCpus);
  if (!ranges) {
    return Fail(ErrorKind::kUsage, "'{}' is not a list of CPUs.\nWrite it like 0,2-3.", text);
  }
  std::ranges::sort(*ranges, {}, &Range::first);
  CpuList cpus;
  std::uint64_t cpu = 0;
  for (const auto [first, last] : *ranges) {
    for (cpu = std::max(cpu, first); cpu <= last; ++cpu)
      cpus.push_back(static_cast<std::int32_t>(cpu));
  }
  return cpus;
}

std::string FormatCpuList(const CpuList& cpus) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", cpus[first]);
    if (last > first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

CpuList ReadCpuList(const std::string& path) {
  return ParseCpuList(ReadSetting(path).value_or("")).value_or(CpuList());
}

std::optional<FormatField> FormatField::Parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  const auto* const word = std::ranges::find(kConfigWords, text.substr(0, colon));
  const auto ranges = ParseRanges(colon == text.npos ? "0-63" : text.substr(colon + 1), 64);
  if (word == kConfigWords.end() || !ranges) return std::nullopt;
  FormatField field{.word = static_cast<unsigned>(word - kConfigWords.begin())};
  for (const auto [first, last] : *ranges) field.mask |= (~0ULL << first) & (~0ULL >> (63 - last));
  return field;
}

std::uint64_t FormatField::max() const { return ~0ULL >> (64 - std::popcount(mask)); }

std::uint64_t FormatField::Get(const Attr& attr) const {
  const auto bits =
      Load<std::uint64_t>(reinterpret_cast<const std::byte*>(&attr) + kConfigOffsets[word]);
  std::uint64_t value = 0;
  int next = 0;
  for (std::uint64_t rest = mask; rest != 0; rest &= rest - 1) {
    value |= ((bits >> std::countr_zero(rest)) & 1) << next++;
  }
  return value;
}

void FormatField::Set(Attr& attr, std::uint64_t value) const {
  std::byte* const place = reinterpret_cast<std::byte*>(&attr) + kConfigOffsets[word];
  std::uint64_t bits = Load<std::uint64_t>(place) & ~mask;
  for (std::uint64_t rest = mask; rest != 0; rest &= rest - 1, value >>= 1) {
    bits |= (value & 1) << std::countr_zero(rest);
  }
  Store(place, bits);
  // The attr grows only when it must: perf 6.1 refuses a file with a larger one.
  if (bits != 0) {
    attr.size = std::max(attr.size, static_cast<std::uint32_t>(kConfigOffsets[word] + sizeof bits));
  }
}

std::uint64_t Pmu::Capability(std::string_view capability) const {
  return ReadNumber(fmt::format("{}/caps/{}", folder, capability), 16).value_or(0);
}

PmuCatalog::PmuCatalog(const std::string& sysfs) {
  const std::string devices = sysfs + "/bus/event_source/devices/";
  for (const std::string& name : ListFolder(devices)) {
    if (const auto type = ReadNumber(devices + name + "/type")) {
      pmus_.push_back(ReadPmu(name, devices + name, static_cast<std::uint32_t>(*type)));
    }
  }
}

const Pmu* PmuCatalog::Find(std::string_view name) const {
  const auto found = std::ranges::find(pmus_, name, &Pmu::name);
  return found == pmus_.end() ? nullptr : &*found;
}

std::vector<const Pmu*> PmuCatalog::Cores() const {
  std::vector<const Pmu*> cores;
  for (const Pmu& pmu : pmus_) {
    if (pmu.core) cores.push_back(&pmu);
  }
  return cores;
}

}  // namespace auxreel

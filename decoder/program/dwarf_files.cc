#include "decoder/program/dwarf_files.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "base/units.h"
#include "decoder/program/debug_file.h"
#include "decoder/program/packed_sections.h"

namespace auxreel {
namespace {

using dwarf::Sections;

constexpr std::array<std::pair<std::string_view, ByteSpan Sections::*>, 10> kDwarfSections{{
    {"info", &Sections::info},
    {"abbrev", &Sections::abbrev},
    {"str", &Sections::str},
    {"line_str", &Sections::line_str},
    {"str_offsets", &Sections::str_offsets},
    {"addr", &Sections::addr},
    {"ranges", &Sections::ranges},
    {"rnglists", &Sections::rnglists},
    {"line", &Sections::line},
    {"cu_index", &Sections::cu_index},
}};

// What trying a path is charged, which bounds the number of tries.
constexpr std::uint64_t kCostOfOpening = 4096;

// "info" for ".debug_info", ".zdebug_info" or ".debug_info.dwo".
std::string_view StemOfSection(std::string_view name, std::string_view suffix) {
  if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  for (const std::string_view prefix : {".debug_", ".zdebug_"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return {};
}

}  // namespace

DwarfFiles::DwarfFiles(const ElfFile& elf, DwarfOrigin origin, SourceOptions options)
    : origin_(std::move(origin)), options_(std::move(options)) {
  Grant(elf.MaxUnpackedSize());
  const Sections sections = ReadSections(elf, "");
  own_ = &lists_.emplace_back(sections, ReadCommon(elf), allowance_);
}

void DwarfFiles::Grant(std::uint64_t bytes) {
  bytes = std::min(bytes, std::min(options_.max_bytes, ElfFile::kMaxUnpackedSize) - granted_);
  granted_ += bytes;
  allowance_.Add(bytes);
}

Sections DwarfFiles::ReadSections(const ElfFile& elf, std::string_view suffix) {
  std::vector<std::pair<ElfFile::Section, ByteSpan Sections::*>> wanted;
  dwarf::Allowance trial = allowance_;
  Sections sections{.big_endian = elf.big_endian()};
  for (const ElfFile::Section& section : elf.Sections()) {
    const std::string_view stem = StemOfSection(section.name, suffix);
    for (const auto& [name, member] : kDwarfSections) {
      if (stem != name || (name == "line" && (!options_.lines || !suffix.empty()))) continue;
      wanted.emplace_back(section, member);
      // If not all of it fits, none is unpacked.
      if (trial.Spend(UnpackedSize(elf, section))) continue;
      allowance_ = trial;
      return sections;
    }
  }
  // A .dwo file may have a .debug_info for each type. The unit with the code comes last.
  for (const auto& [section, member] : wanted) {
    sections.*member = contents_.emplace_back(ReadSection(elf, section, allowance_));
    bytes_ += contents_.back().size();
  }
  return sections;
}

const dwarf::UnitList* DwarfFiles::ReadCommon(const ElfFile& elf) {
  const auto file = FindCommonDebugFile(origin_.opener, origin_.pid, origin_.path, elf);
  if (!file) {
    options_.notice(
        fmt::format("{}.\nInstall it: dwz has moved names there.", file.error().message));
  }
  if (!file || !*file) return nullptr;
  const auto common = ElfFile::Open((*file)->get());
  if (!common) return nullptr;
  Grant(common->MaxUnpackedSize());
  return &lists_.emplace_back(ReadSections(*common, ""), nullptr, allowance_);
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): a unit lives as long as its list.
const dwarf::Unit& DwarfFiles::EntriesOf(const dwarf::Unit& unit) {
  const auto id = unit.split_id();
  if (!id) return unit;
  const dwarf::Die root = unit.Root();
  const std::string_view name = unit.TextOf(root[dwarf::Attribute::kSplitName]);
  const std::string_view folder = unit.TextOf(root[dwarf::Attribute::kFolder]);
  const std::string built =
      name.starts_with('/') ? std::string(name) : fmt::format("{}/{}", folder, name);
  const std::string beside = origin_.program.substr(0, origin_.program.rfind('/') + 1);
  for (const std::string& path : {origin_.program + ".dwp", built, beside + std::string(name),
                                  beside + std::string(FileName(name))}) {
    if (!split_.contains(*id)) ReadSplitFile(path);
    if (const auto packaged = packaged_.extract(*id)) AddSplitUnits(packaged.mapped());
  }
  if (const auto split = split_.find(*id); split != split_.end()) {
    split->second->JoinSkeleton(unit);
    return *split->second;
  }
  if (!allowance_.exceeded() && !std::exchange(told_of_split_, true)) {
    options_.notice(fmt::format(
        "{} is missing, or of another build.\nPut it back, or put {}.dwp beside the program.",
        built, FileName(origin_.program)));
  }
  return unit;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

// A .dwo file, or a package of them.
void DwarfFiles::ReadSplitFile(const std::string& path) {
  if (tried_.contains(path) || !allowance_.Spend(kCostOfOpening + path.size())) return;
  tried_.insert(path);
  const auto file = origin_.opener.OpenAs(origin_.pid, path);
  const auto elf = file.and_then([](const UniqueFd& fd) { return ElfFile::Open(fd.get()); });
  if (!elf) return;
  Grant(elf->MaxUnpackedSize(/*at_least=*/0));
  const Sections sections = ReadSections(*elf, ".dwo");
  if (sections.cu_index.empty()) return AddSplitUnits(sections);
  packaged_.merge(dwarf::ReadPackageIndex(sections, allowance_));
}

void DwarfFiles::AddSplitUnits(const Sections& sections) {
  for (dwarf::Unit& unit : lists_.emplace_back(sections, nullptr, allowance_).units()) {
    if (const auto id = unit.split_id()) split_.try_emplace(*id, &unit);
  }
}

void DwarfFiles::NoticeIfExceeded() {
  if (!allowance_.exceeded() || std::exchange(told_of_size_, true)) return;
  options_.notice(fmt::format(
      "its DWARF takes more than the {} that it is allowed here.\nBuild it with -g1, which has "
      "only lines and inlined calls.",
      FormatSize(granted_)));
}

}  // namespace auxreel

#include "decoder/program/read_source_info.h"

#include "decoder/program/debug_file.h"
#include "decoder/program/dwarf_source.h"
#include "decoder/program/go_source_info.h"

namespace auxreel {
namespace {

std::unique_ptr<SourceInfo> FindDwarf(const ElfFile& elf, FileOpener& opener, std::int32_t pid,
                                      const std::string& path, const SourceOptions& options) {
  if (options.own_dwarf && HasDwarf(elf))
    return ReadDwarfSource(elf, {opener, pid, path, path}, options);
  const auto file = FindDebugFile(opener, pid, path, elf, DebugContent::kDwarf);
  if (!file) return nullptr;
  const auto debug = ElfFile::Open(file->fd.get());
  return debug ? ReadDwarfSource(*debug, {opener, pid, path, file->path}, options) : nullptr;
}

}  // namespace

std::unique_ptr<SourceInfo> ReadSourceInfo(int fd, FileOpener& opener, std::int32_t pid,
                                           const std::string& path, const SourceOptions& options) {
  const auto elf = ElfFile::Open(fd);
  if (!elf) return nullptr;
  auto go = GoTable::Read(*elf);
  const bool only_go = go && !elf->FindSection(".eh_frame");  // Any C would bring that section.
  auto dwarf = only_go ? nullptr : FindDwarf(*elf, opener, pid, path, options);
  return go ? MakeGoSourceInfo(*std::move(go), std::move(dwarf)) : std::move(dwarf);
}

bool IsAlsoInlined(SourceInfo& source, std::uint64_t address) {
  const SourceScope* function = source.ScopeAt(address).scope;
  if (function == nullptr) return false;
  while (function->caller != nullptr) function = function->caller;
  bool inlined = false;
  source.ForEachScope([&](const ScopeRange& range) {
    for (const SourceScope* call = range.scope; call->caller != nullptr; call = call->caller) {
      // The line tells apart static functions of one name.
      inlined |= call->declared.line == function->declared.line &&
                 call->linkage_name == function->linkage_name;
    }
  });
  return inlined;
}

}  // namespace auxreel

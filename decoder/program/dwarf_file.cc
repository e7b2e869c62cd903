#include "decoder/program/dwarf_file.h"

#include <dwarf.h>

#include <elfutils/libdwelf.h>

#include "decoder/program/debug_file.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

std::uint64_t UnpackedSize(const ElfFile::Section& section) {
  const std::uint64_t size = section.header.sh_size;
  GElf_Chdr packing{};
  const bool packed = size <= ElfFile::kMaxSectionSize &&
                      (section.header.sh_flags & SHF_COMPRESSED) != 0 &&
                      gelf_getchdr(section.handle, &packing) != nullptr;
  return packed ? packing.ch_size : size;
}

// libdw takes for granted that a table of strings ends with a whole one.
void EndLastString(const ElfFile::Section& section) {
  if (!section.name.ends_with("_str") && !section.name.ends_with("_str.dwo")) return;
  const Elf_Data* data = ElfFile::DataOf(section);
  if (data == nullptr || data->d_buf == nullptr || data->d_size == 0) return;
  static_cast<char*>(data->d_buf)[data->d_size - 1] = '\0';
}

}  // namespace

std::unique_ptr<DwarfFile> DwarfFile::ReadAlone(int fd) {
  auto elf = ElfFile::Open(fd);
  if (!elf) return nullptr;
  auto file = std::make_unique<DwarfFile>(*std::move(elf));
  std::vector<ElfFile::Section> sections = file->elf_.Sections();
  std::erase_if(sections, [](const ElfFile::Section& section) {
    return !section.name.starts_with(".debug_") && !section.name.starts_with(".zdebug_");
  });
  for (const ElfFile::Section& section : sections) {
    const std::uint64_t size = UnpackedSize(section);
    if (size > ElfFile::kMaxSectionSize - file->bytes_) return nullptr;
    file->bytes_ += size;
  }
  if (file->bytes_ == 0) return nullptr;
  file->dwarf_.reset(dwarf_begin_elf(file->elf_.handle(), DWARF_C_READ, nullptr));
  for (const ElfFile::Section& section : sections) {  // They are unpacked by now.
    if (section.name.find("debug_info") != std::string_view::npos ||
        section.name.find("debug_types") != std::string_view::npos) {
      file->units_.push_back(AsText(ElfFile::BytesOf(section)));
    }
    EndLastString(section);
  }
  elf_cntl(file->elf_.handle(), ELF_C_FDDONE);
  return file->dwarf_ ? std::move(file) : nullptr;
}

std::unique_ptr<DwarfFile> DwarfFile::Read(int fd, FileOpener& opener, std::int32_t pid) {
  auto file = ReadAlone(fd);
  if (!file) return nullptr;
  const char* path = nullptr;
  const void* id_bytes = nullptr;
  const ssize_t id_size = dwelf_dwarf_gnu_debugaltlink(file->handle(), &path, &id_bytes);
  if (id_size <= 0) return file;

  // Left to itself, libdw would open that path with our rights, whatever it leads to.
  const BuildId id =
      MakeBuildId({static_cast<const std::byte*>(id_bytes), static_cast<std::size_t>(id_size)});
  for (const std::string& candidate : {DebugPathOf(id), std::string(path)}) {
    const auto common = opener.OpenAs(pid, candidate);
    if (!common || !SameBuild(id, ReadBuildId(common->get()))) continue;
    file->common_ = ReadAlone(common->get());
    if (!file->common_ ||
        dwelf_dwarf_gnu_debugaltlink(file->common_->handle(), &path, &id_bytes) > 0) {
      break;
    }
    dwarf_setalt(file->handle(), file->common_->handle());
    file->bytes_ += file->common_->bytes_;
    return file;
  }
  return nullptr;
}

bool DwarfFile::IsCutShort(const char* text) const {
  const auto address = reinterpret_cast<std::uintptr_t>(text);
  for (const std::string_view units : units_) {
    const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(units.data());
    if (offset <= units.size()) return units.find('\0', offset) == units.npos;
  }
  return common_ && common_->IsCutShort(text);
}

// Such a function has an abstract entry, which its own code and each copy name as their origin
// (DWARF 5, 3.3.8).
bool IsAlsoInlined(const DwarfFile& dwarf, std::uint64_t address) {
  struct Search {
    std::uint64_t address;
    bool inlined = false;
  } search{address};
  const auto visit = [](Dwarf_Die* function, void* context) -> int {
    auto& wanted = *static_cast<Search*>(context);
    if (dwarf_haspc(function, wanted.address) <= 0) return DWARF_CB_OK;
    Dwarf_Attribute link;
    Dwarf_Die origin;
    const auto stop = [](Dwarf_Die*, void*) -> int { return DWARF_CB_ABORT; };
    wanted.inlined =
        dwarf_formref_die(dwarf_attr(function, DW_AT_abstract_origin, &link), &origin) != nullptr &&
        dwarf_func_inline_instances(&origin, stop, nullptr) == DWARF_CB_ABORT;
    return DWARF_CB_ABORT;
  };
  Dwarf_CU* unit = nullptr;
  for (Dwarf_Die top;
       dwarf_get_units(dwarf.handle(), unit, &unit, nullptr, nullptr, &top, nullptr) == 0;) {
    if (dwarf_haspc(&top, address) > 0) dwarf_getfuncs(&top, visit, &search, 0);
  }
  return search.inlined;
}

}  // namespace auxreel

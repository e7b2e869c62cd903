#include "decoder/functions/usdt.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/byte_cursor.h"
#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kUsdtNoteType = 3;
constexpr std::size_t kMaxListedProbes = 20;

struct UsdtNote {
  std::string name;  // "PROVIDER:NAME"
  std::uint64_t address = 0;
  std::uint64_t semaphore = 0;
};

// A note also says where .stapsdt.base was. If that section has moved since, so has all else.
std::vector<UsdtNote> ReadUsdtNotes(const ElfFile& elf) {
  const std::vector<ElfFile::Section> sections = elf.Sections();
  const auto section = std::ranges::find(sections, ".note.stapsdt", &ElfFile::Section::name);
  const auto base = std::ranges::find(sections, ".stapsdt.base", &ElfFile::Section::name);
  std::vector<UsdtNote> notes;
  if (section == sections.end()) return notes;
  for (ByteCursor cursor(ElfFile::BytesOf(*section)); !cursor.rest().empty();) {
    const auto owner_size = cursor.Read<std::uint32_t>();
    const auto size = cursor.Read<std::uint32_t>();
    const auto type = cursor.Read<std::uint32_t>();
    const std::string_view owner = AsText(cursor.Take(AlignUp(owner_size, 4)));
    ByteCursor body(cursor.Take(AlignUp(size, 4)));
    const auto word = [&]() -> std::uint64_t {
      const bool narrow = elf.header().e_ident[EI_CLASS] == ELFCLASS32;
      return narrow ? body.Read<std::uint32_t>() : body.Read<std::uint64_t>();
    };
    const std::uint64_t address = word();
    const std::uint64_t old_base = word();
    const std::uint64_t semaphore = word();
    const std::string_view provider = body.TakeCString();
    const std::string_view name = body.TakeCString();
    if (!body.ok() || type != kUsdtNoteType || !owner.starts_with("stapsdt")) continue;
    const std::uint64_t moved = base != sections.end() ? base->header.sh_addr - old_base : 0;
    notes.push_back({fmt::format("{}:{}", provider, name), address + moved,
                     semaphore != 0 ? semaphore + moved : 0});
  }
  return notes;
}

std::string WithoutDashes(std::string_view name) {
  std::string spelled;
  for (const char letter : name) spelled += letter == '-' ? "__" : std::string(1, letter);
  return spelled;
}

// A probe is a NOP in the code, and its semaphore is two bytes of the file's writable data.
std::optional<ProbePlace> PlaceOfUsdt(const ElfFile& elf, const LoadSegments& segments,
                                      const UsdtNote& note) {
  const auto offset_in = [&](std::uint64_t address, std::uint32_t right) {
    const GElf_Phdr* segment = segments.Holding(address);
    const bool fits = segment != nullptr && (segment->p_flags & right) != 0;
    return fits ? segments.OffsetOf(address) : std::nullopt;
  };
  const auto offset = offset_in(note.address, PF_X);
  const auto semaphore = note.semaphore != 0 ? offset_in(note.semaphore, PF_W) : 0;
  if (!offset || !semaphore || *semaphore % 2 != 0) return std::nullopt;
  const Bytes code = ReadRange(elf.fd(), *offset, 2);
  if (!AsText(code).starts_with("\x90") && AsText(code) != "\x0f\x1f") return std::nullopt;
  return ProbePlace{*offset, *semaphore};
}

Failure NoSuchUsdt(const std::string& path, std::string_view wanted,
                   const std::vector<UsdtNote>& notes) {
  std::set<std::string_view> distinct;
  for (const UsdtNote& note : notes) distinct.insert(note.name);
  std::vector<std::string_view> names(distinct.begin(), distinct.end());
  const std::string_view provider = wanted.substr(0, wanted.find(':') + 1);
  std::erase_if(names, [&](std::string_view name) { return !name.starts_with(provider); });

  std::string remedy = "`readelf -n` lists the static probes of a program or a library.";
  if (const auto near = NearestSpelling(wanted, std::vector(distinct.begin(), distinct.end()))) {
    remedy = fmt::format("Did you mean 'usdt:{}'?", TerminalText(*near));
  } else if (!names.empty()) {
    const char* more = names.size() > kMaxListedProbes ? ", ..." : "";
    names.resize(std::min(names.size(), kMaxListedProbes));
    remedy = TerminalText(
        fmt::format("Name the probe as one of these: {}{}", fmt::join(names, ", "), more));
  }
  return Fail("{} has no static probe '{}'.\n{}", TerminalText(path), TerminalText(wanted), remedy);
}

}  // namespace

Result<std::vector<ProbePlace>> FindUsdt(const ElfFile& elf, const std::string& path,
                                         std::string_view provider, std::string_view name) {
  const std::string wanted = fmt::format("{}:{}", provider, name);
  const std::string spelled = WithoutDashes(wanted);
  const std::vector<UsdtNote> notes = ReadUsdtNotes(elf);
  const LoadSegments segments = elf.Loads();
  std::set<ProbePlace> places;
  bool listed = false;
  for (const UsdtNote& note : notes) {
    if (note.name != wanted && note.name != spelled) continue;
    listed = true;
    // The linker leaves the notes of code that it has dropped.
    if (const auto place = PlaceOfUsdt(elf, segments, note)) places.insert(*place);
  }
  if (!listed) return NoSuchUsdt(path, wanted, notes);
  if (places.empty()) {
    return Fail("{} lists the static probe '{}', but its code does not have it.\nName another.",
                TerminalText(path), TerminalText(wanted));
  }
  return std::vector(places.begin(), places.end());
}

}  // namespace auxreel

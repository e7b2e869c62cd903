#include "decoder/resolve/source_lines.h"

#include <dwarf.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "decoder/program/debug_file.h"
#include "decoder/program/demangle.h"
#include "decoder/program/dwarf_file.h"
#include "decoder/program/image_store.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxDwarfBytes = std::size_t{1} << 30;
constexpr std::size_t kMaxKnownAddresses = 1 << 17;
constexpr int kMaxNesting = 256;

// Entries of the debugging information, by the addresses that they cover.
class DieIndex {
 public:
  void Add(Dwarf_Die die) {
    Dwarf_Addr base = 0;
    Range range{.die = die};
    for (std::ptrdiff_t next = 0;
         (next = dwarf_ranges(&die, next, &base, &range.start, &range.end)) > 0;) {
      // The linker moves the entries of code that it dropped to address 0.
      if (range.start != 0 && range.start < range.end) ranges_.push_back(range);
    }
  }

  void Finish() { std::ranges::stable_sort(ranges_, {}, &Range::start); }

  Dwarf_Die* Find(std::uint64_t address) {
    const auto after = std::ranges::upper_bound(ranges_, address, {}, &Range::start);
    if (after == ranges_.begin() || address >= std::prev(after)->end) return nullptr;
    return &std::prev(after)->die;
  }

 private:
  struct Range {
    Dwarf_Addr start;
    Dwarf_Addr end;
    Dwarf_Die die;
  };
  std::vector<Range> ranges_;
};

template <typename Visit>
void ForEachChild(Dwarf_Die& parent, Visit visit) {
  Dwarf_Die child;
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    visit(child);
  }
}

// Functions lie in namespaces, and lambdas in other functions.
void IndexFunctions(Dwarf_Die& parent, DieIndex& index, int depth) {
  if (depth == kMaxNesting) return;
  ForEachChild(parent, [&](Dwarf_Die& child) {
    if (dwarf_tag(&child) == DW_TAG_subprogram) index.Add(child);
    IndexFunctions(child, index, depth + 1);
  });
}

// Outermost first.
void FindInlinedCalls(Dwarf_Die& scope, std::uint64_t address, std::vector<Dwarf_Die>& calls,
                      int depth) {
  bool found = depth == kMaxNesting;
  ForEachChild(scope, [&](Dwarf_Die& child) {
    if (found || dwarf_haspc(&child, address) <= 0) return;
    found = true;
    if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    FindInlinedCalls(child, address, calls, depth + 1);
  });
}

Dwarf_Word NumberOf(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &value);
  return value;
}

const char* TextOf(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

std::string NameOf(const DwarfFile& dwarf, Dwarf_Die& call) {
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    const char* text = TextOf(call, name);
    if (text != nullptr && !dwarf.IsCutShort(text)) return Demangle(text).name;
  }
  return "[inlined]";
}

std::string PathOf(Dwarf_Die& unit, const char* file) {
  if (file == nullptr) return {};
  const char* folder = TextOf(unit, DW_AT_comp_dir);
  if (file[0] == '/' || folder == nullptr || folder[0] != '/') return file;
  return fmt::format("{}/{}", folder, file);
}

}  // namespace

class SourceLines::File {
 public:
  File(ImageStore& images, const Image& image) {
    if (image.kind() != Image::Kind::kFile) return;
    const auto file = images.Open(image);
    if (!file) return;
    const auto elf = ElfFile::Open((*file)->get());
    if (!elf) return;
    segments_ = elf->Loads();
    const std::int32_t pid = image.record().pid;
    if (IndexUnits(DwarfFile::Read((*file)->get(), images.opener(), pid))) return;
    if (const auto debug = FindDebugFile(images.opener(), pid, image.name(), *elf)) {
      IndexUnits(DwarfFile::Read(debug->fd.get(), images.opener(), pid));
    }
  }

  std::span<const SourceFrame> At(std::uint64_t offset) {
    if (known_.size() == kMaxKnownAddresses) known_.clear();
    const auto [known, added] = known_.try_emplace(offset);
    if (const auto address = added ? segments_.AddressOf(offset) : std::nullopt) {
      known->second = LookUp(*address);
    }
    return known->second;
  }

  [[nodiscard]] std::size_t bytes() const { return dwarf_ ? dwarf_->bytes() : 0; }

 private:
  // .debug_aranges would do this, but clang leaves it out.
  bool IndexUnits(std::unique_ptr<DwarfFile> dwarf) {
    if (!dwarf) return false;
    std::size_t header_size = 0;
    Dwarf_Off offset = 0;
    for (Dwarf_Off next = 0;
         dwarf_nextcu(dwarf->handle(), offset, &next, &header_size, nullptr, nullptr, nullptr) == 0;
         offset = next) {
      Dwarf_Die unit;
      if (dwarf_offdie(dwarf->handle(), offset + header_size, &unit) == nullptr) continue;
      // libdw would read this string too, for the unit's lines.
      const char* folder = TextOf(unit, DW_AT_comp_dir);
      if (folder == nullptr || !dwarf->IsCutShort(folder)) units_.Add(unit);
    }
    units_.Finish();
    if (offset != 0) dwarf_ = std::move(dwarf);
    return offset != 0;
  }

  std::vector<SourceFrame> LookUp(std::uint64_t address) {
    Dwarf_Die* unit = units_.Find(address);
    Dwarf_Line* row = unit != nullptr ? dwarf_getsrc_die(unit, address) : nullptr;
    int line = 0;
    if (row == nullptr || dwarf_lineno(row, &line) != 0) return {};
    std::vector<SourceFrame> frames{
        {"", PathOf(*unit, dwarf_linesrc(row, nullptr, nullptr)), static_cast<unsigned>(line)}};

    const auto [functions, added] = functions_.try_emplace(dwarf_dieoffset(unit));
    if (added) {
      IndexFunctions(*unit, functions->second, 0);
      functions->second.Finish();
    }
    std::vector<Dwarf_Die> calls;
    if (Dwarf_Die* function = functions->second.Find(address)) {
      FindInlinedCalls(*function, address, calls, 0);
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(unit, &files, nullptr);
    std::ranges::reverse(calls);
    for (Dwarf_Die& call : calls) {
      frames.back().inlined_function = NameOf(*dwarf_, call);
      const char* file = dwarf_filesrc(files, NumberOf(call, DW_AT_call_file), nullptr, nullptr);
      frames.push_back(
          {"", PathOf(*unit, file), static_cast<unsigned>(NumberOf(call, DW_AT_call_line))});
    }
    return frames;
  }

  LoadSegments segments_;
  std::unique_ptr<DwarfFile> dwarf_;
  DieIndex units_;
  std::unordered_map<Dwarf_Off, DieIndex> functions_;  // By unit.
  std::unordered_map<std::uint64_t, std::vector<SourceFrame>> known_;
};

SourceLines::SourceLines(const TaskTable& tasks) : tasks_(tasks), files_(kMaxDwarfBytes) {}

SourceLines::~SourceLines() = default;

std::span<const SourceFrame> SourceLines::At(std::int32_t pid, std::uint64_t address) {
  const auto mapping = tasks_.MappingAt(pid, address);
  if (!mapping) return {};
  const Image& image = *mapping->image;
  return files_.Get(image, [&] { return std::make_unique<File>(tasks_.images(), image); })
      .At(mapping->OffsetOf(address));
}

}  // namespace auxreel

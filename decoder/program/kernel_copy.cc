#include "decoder/program/kernel_copy.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/symbol_table.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kPage = 4096;
constexpr std::size_t kMaxTextSize = 128
                                     << 10;  // Small, since one patch has all of it packed anew.

// The lines of the modules that are in `loaded` and not in `known`.
std::string LinesOfNewModules(std::string_view kallsyms, const ModuleSet& loaded,
                              const ModuleSet& known) {
  std::set<std::string, std::less<>> tags;
  for (const std::string& module : loaded) {
    if (!known.contains(module)) tags.insert("[" + module.substr(0, module.find(' ')) + "]");
  }
  std::string lines;
  for (const std::string_view line : Split(kallsyms, '\n')) {
    if (tags.contains(line.substr(line.rfind('\t') + 1))) lines.append(line).push_back('\n');
  }
  return lines;
}

// No instruction ends in 16 bytes of zeros or of INT3, with which the kernel fills unused room.
bool EndsInPadding(ByteSpan page) {
  const ByteSpan tail = page.last(16);
  return (tail[0] == std::byte{0} || tail[0] == std::byte{0xcc}) &&
         std::ranges::count(tail, tail[0]) == std::ssize(tail);
}

// Gathers pages of kcore, in the order of their addresses.
class TextReader {
 public:
  TextReader(int core, LoadSegments segments) : core_(core), segments_(std::move(segments)) {}

  void ReadAllText(const SymbolTable& symbols) {
    const auto* start = symbols.FindByName("_text");
    const auto* end = symbols.FindByName("_etext");
    const GElf_Phdr* image = start != nullptr ? segments_.Holding(start->start) : nullptr;
    if (image != nullptr && end != nullptr) {
      for (std::uint64_t at = start->start; at < end->start; at += kMaxTextSize) {
        if (Add(at, std::min(kMaxTextSize, end->start - at)).empty()) break;
      }
    }
    // The image's other functions were for booting, and their pages have been given away. BPF
    // programs come and go, and are read when a record tells of one.
    const auto entries = symbols.entries();
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].type == SymbolTable::Type::kData ||
          segments_.Holding(entries[i].start) == image ||
          symbols.NameOf(entries[i]).starts_with("bpf_prog_")) {
        continue;
      }
      // A module's data starts on a page of its own, and may start without a symbol.
      const std::uint64_t next = i + 1 < entries.size() ? entries[i + 1].start : UINT64_MAX;
      AddFunction(entries[i].start, next / kPage * kPage);
    }
  }

  std::vector<KernelCopy::Text> texts;

 private:
  // kallsyms has no sizes, so a function goes on for as long as its pages are full.
  void AddFunction(std::uint64_t start, std::uint64_t limit) {
    std::uint64_t page = start / kPage * kPage;
    if (page >= next_page_) {
      AddPage(page);
    } else if (page + kPage != next_page_) {
      return;
    }
    while (goes_on_ && next_page_ < limit) AddPage(next_page_);
  }

  void AddPage(std::uint64_t page) {
    const ByteSpan code = Add(page, kPage);
    goes_on_ = code.size() == kPage && !EndsInPadding(code);
    next_page_ = page + kPage;
  }

  ByteSpan Add(std::uint64_t address, std::uint64_t size) {
    const GElf_Phdr* load = segments_.Holding(address);
    if (load == nullptr) return {};
    const std::uint64_t skipped = address - load->p_vaddr;
    const std::uint64_t offset = load->p_offset + skipped;
    const Bytes code = ReadRange(core_, offset, std::min(size, load->p_filesz - skipped));
    const auto continues = [&](const KernelCopy::Text& last) {
      return last.address + last.code.size() == address && last.code.size() < kMaxTextSize &&
             last.packed.offset + last.code.size() == offset;
    };
    if (texts.empty() || !continues(texts.back())) texts.push_back({address, {}, {offset}});
    Append(texts.back().code, code);
    return ByteSpan(texts.back().code).last(code.size());
  }

  int core_;
  LoadSegments segments_;
  std::uint64_t next_page_ = 0;
  bool goes_on_ = false;
};

}  // namespace

ModuleSet LoadedModules(FileOpener& opener) {
  ModuleSet modules;
  const std::string list = opener.ReadKernelFile("modules");
  for (const std::string_view line : Split(list, '\n')) {
    const auto fields = Split(line, ' ');  // Name, size, users, their names, state, address.
    if (fields.size() >= 6) modules.insert(fmt::format("{} {}", fields[0], fields[5]));
  }
  return modules;
}

KernelCopy KernelCopy::Make(FileOpener& opener, const ModuleSet* known) {
  KernelCopy copy{.modules = LoadedModules(opener)};
  if (known != nullptr && std::ranges::includes(*known, copy.modules)) return copy;
  std::string kallsyms = opener.ReadKernelFile("kallsyms");
  if (known != nullptr) kallsyms = LinesOfNewModules(kallsyms, copy.modules, *known);
  const SymbolTable symbols = ParseKallsyms(kallsyms);
  if (symbols.entries().empty()) return copy;
  copy.kallsyms_size = kallsyms.size();
  for (std::size_t at = 0; at < kallsyms.size(); at += embedded::kMaxPieceSize) {
    const std::string_view piece = std::string_view(kallsyms).substr(at, embedded::kMaxPieceSize);
    copy.kallsyms.push_back(embedded::Pack(at, AsBytes(piece)));
  }

  const UniqueFd core = opener.OpenKernelFile("kcore").value_or(UniqueFd());
  const auto elf = ElfFile::Open(core.get());
  if (!elf) return copy;
  copy.core_size = FileSize(core.get());
  for (const auto& [offset, size] : HeadersOf(*elf)) {
    const Bytes header = ReadRange(core.get(), offset, std::min(size, embedded::kMaxPieceSize));
    if (!header.empty()) copy.core_headers.push_back(embedded::Pack(offset, header));
  }
  TextReader reader(core.get(), elf->Loads());
  reader.ReadAllText(symbols);
  copy.texts = std::move(reader.texts);
  for (Text& text : copy.texts) text.packed = embedded::Pack(text.packed.offset, text.code);
  return copy;
}

void KernelCopy::Refresh(FileOpener& opener) {
  const UniqueFd core = opener.OpenKernelFile("kcore").value_or(UniqueFd());
  // The pages of a module that has gone may hold anything.
  const bool all_loaded = std::ranges::includes(LoadedModules(opener), modules);
  if (!all_loaded) {
    *this = Make(opener);
    return;
  }
  for (Text& text : texts) {
    Bytes code = ReadRange(core.get(), text.packed.offset, text.code.size());
    if (AsText(code) == AsText(text.code)) continue;
    text.packed = embedded::Pack(text.packed.offset, code);
    text.code = std::move(code);
  }
}

Bytes KernelCopy::Read(std::uint64_t address, std::size_t size) const {
  Bytes bytes;
  auto text = std::ranges::upper_bound(texts, address, {}, &Text::address);
  if (text == texts.begin()) return bytes;
  for (--text; text != texts.end() && bytes.size() < size; ++text) {
    const std::uint64_t skipped = address + bytes.size() - text->address;
    if (skipped >= text->code.size()) break;
    const ByteSpan rest = ByteSpan(text->code).subspan(skipped);
    Append(bytes, rest.first(std::min(rest.size(), size - bytes.size())));
  }
  return bytes;
}

}  // namespace auxreel

#include "decoder/program/kernel_files.h"

#include <algorithm>

#include "base/file.h"

namespace auxreel {
namespace {

constexpr auto kModuleCheckInterval = std::chrono::milliseconds(100);
constexpr std::uint64_t kFirstModuleAddress = 0xffff'ffff'a000'0000;  // MODULES_VADDR is no lower.

}  // namespace

void KernelFiles::SetReference(std::string_view symbol, std::uint64_t address) {
  const std::lock_guard lock(mutex_);
  reference_symbol_ = symbol;
  reference_address_ = address;
  shift_.reset();
}

const SymbolTable& KernelFiles::Symbols() {
  if (!symbols_) {
    if (opener_.live()) modules_ = LoadedModules(opener_);
    symbols_ = ParseKallsyms(opener_.ReadKernelFile("kallsyms"));
  }
  return *symbols_;
}

// No record tells of a new module, whose code would get the name of the last symbol before it.
void KernelFiles::FollowModules() {
  const auto now = std::chrono::steady_clock::now();
  if (!symbols_ || !opener_.live() || now < next_module_check_) return;
  next_module_check_ = now + kModuleCheckInterval;
  if (!std::ranges::includes(modules_, LoadedModules(opener_))) symbols_.reset();
}

std::uint64_t KernelFiles::Shift() {
  if (!shift_) {
    const auto* entry = reference_address_ != 0 ? Symbols().FindByName(reference_symbol_) : nullptr;
    shift_ = entry != nullptr ? reference_address_ - entry->start : 0;
  }
  return *shift_;
}

Result<UniqueFd> KernelFiles::OpenCore() {
  AUXREEL_ASSIGN(UniqueFd file, opener_.OpenKernelFile("kcore"));
  if (Shift() != 0) {
    return Fail("kcore is from another boot.\nRecord again, and keep the code with the recording.");
  }
  AUXREEL_ASSIGN(const ElfFile core, ElfFile::Open(file.get()));
  core_segments_ = core.Loads();
  return file;
}

Result<ImageStore::Page> KernelFiles::ReadCode(std::uint64_t start, std::size_t size,
                                               std::uint64_t address, bool lasting) {
  if (const auto& copy = opener_.kernel_copy(); copy && lasting) {
    ImageStore::Page page{start, copy->Read(start, size)};
    if (!page.From(address).empty()) return page;
  }
  const std::lock_guard lock(mutex_);
  if (!core_) core_ = OpenCore();
  if (!*core_) return Failure(core_->error());
  const GElf_Phdr* load = core_segments_.Holding(address);
  if (load == nullptr) return ImageStore::Page{};

  ImageStore::Page page{std::max(start, load->p_vaddr)};
  const std::uint64_t skipped = page.offset - load->p_vaddr;
  page.bytes = ReadRange(core_->value().get(), load->p_offset + skipped,
                         std::min(size - (page.offset - start), load->p_filesz - skipped));

  // kcore gives zeros where nothing is mapped, and zeros would pass for instructions.
  const ByteSpan own =
      ByteSpan(page.bytes).first(std::min(page.bytes.size(), ImageStore::kPageAlignment));
  if (std::ranges::all_of(own, [](std::byte byte) { return byte == std::byte{0}; })) {
    page.bytes.clear();
  }
  return page;
}

std::optional<KernelFiles::Symbol> KernelFiles::SymbolAt(std::uint64_t address, bool in_module) {
  const std::lock_guard lock(mutex_);
  if (address >= kFirstModuleAddress) FollowModules();
  // The kernel moves as a whole from boot to boot; modules do not.
  const std::uint64_t shift = Shift();
  if (in_module && shift != 0) return std::nullopt;
  const auto* entry = Symbols().Find(address - shift);
  if (entry == nullptr) return std::nullopt;
  return Symbol{std::string(Symbols().NameOf(*entry)), entry->start + shift, entry->size};
}

std::optional<std::uint64_t> KernelFiles::AddressOf(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto* entry = Symbols().FindByName(name);
  if (entry == nullptr) return std::nullopt;
  return entry->start + Shift();
}

}  // namespace auxreel

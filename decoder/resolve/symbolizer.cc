#include "decoder/resolve/symbolizer.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "decoder/program/elf_symbols.h"
#include "decoder/program/frame_rules.h"
#include "decoder/program/go_table.h"
#include "decoder/program/jit_dump.h"
#include "decoder/program/kernel_files.h"
#include "decoder/program/per_image.h"
#include "decoder/program/perf_map.h"
#include "proto/names/carried_names.h"
#include "proto/names/demangle.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxTableBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;
constexpr auto kPerfMapRetry = std::chrono::milliseconds(10);
constexpr std::array<std::size_t, 5> kIndirectCallLengths{2, 3, 4, 6, 7};  // Without prefixes.

// Gives each function its one Function, whose text stays where it is.
class FunctionPool {
 public:
  FunctionPool() { functions_.emplace_back(); }

  // `wanted` has only the linkage name of the three. Its offset keeps apart functions of one name
  // and size in one dso.
  const Function* Intern(Function wanted, std::span<const std::string_view> aliases = {}) {
    if (const auto known = index_.find(KeyOf(wanted)); known != index_.end()) return known->second;
    if (functions_.size() >= Symbolizer::kMaxFunctions || text_bytes_ >= kMaxTextBytes) {
      const bool is_rest = wanted.linkage_name.empty() && wanted.size == 0;
      return is_rest ? &functions_.front() : Intern({.dso = wanted.dso});
    }
    const DemangledName names = Demangle(wanted.linkage_name);
    wanted.id = static_cast<std::uint32_t>(functions_.size());
    wanted.name = Keep(names.name);
    wanted.signature = Keep(names.signature);
    wanted.linkage_name = Keep(wanted.linkage_name);
    wanted.dso = Keep(wanted.dso);
    wanted.aliases = KeepAliases(aliases);
    return index_[KeyOf(wanted)] = &functions_.emplace_back(wanted);
  }

  [[nodiscard]] const std::deque<Function>& functions() const { return functions_; }

 private:
  std::string_view Keep(std::string_view text) {
    const auto [kept, added] = texts_.emplace(text);
    if (added) text_bytes_ += text.size();
    return *kept;
  }

  std::span<const Function::Alias> KeepAliases(std::span<const std::string_view> linkage_names) {
    if (linkage_names.empty()) return {};
    std::vector<Function::Alias>& kept = aliases_.emplace_back();
    for (const std::string_view linkage_name : linkage_names) {
      if (text_bytes_ >= kMaxTextBytes) break;
      const DemangledName names = Demangle(linkage_name);
      kept.push_back({Keep(names.name), Keep(names.signature), Keep(linkage_name)});
      text_bytes_ += sizeof(Function::Alias);
    }
    return kept;
  }

  using Key = std::tuple<std::uint64_t, std::uint64_t, std::string_view, std::string_view>;

  static Key KeyOf(const Function& function) {
    return {function.offset, function.size, function.linkage_name, function.dso};
  }

  std::deque<Function> functions_;
  std::deque<std::vector<Function::Alias>> aliases_;
  std::map<Key, const Function*> index_;
  std::unordered_set<std::string> texts_;
  std::size_t text_bytes_ = 0;
};

// What has been read for one image.
struct ImageNames {
  [[nodiscard]] std::size_t bytes() const {
    return elf.table.bytes() + elf.stubs.bytes() + elf.got_slots.bytes();
  }

  std::unordered_map<const void*, const Function*> functions;  // By table entry.
  std::unordered_map<std::uint64_t, const Function*> unnamed;  // By offset.
  ElfSymbols elf;

  // What a stub can lead to, by name without a version. Made when one is first followed.
  std::optional<std::unordered_multimap<std::string_view, const SymbolTable::Entry*>> exported;

  PerfMap perf_map;
  std::optional<PerfTime> perf_map_read_for;
  std::chrono::steady_clock::time_point next_attempt;
};

// Whether these x86 bytes can end with a call: E8 and an offset, FF /2 with any operand, or
// SYSCALL.
bool EndsWithCall(ByteSpan code) {
  const auto back = [&](std::size_t count) { return static_cast<unsigned>(code.last(count)[0]); };
  const auto is_indirect = [&](std::size_t length) {
    return back(length) == 0xff && (back(length - 1) >> 3 & 7) == 2;
  };
  return back(5) == 0xe8 || std::ranges::any_of(kIndirectCallLengths, is_indirect) ||
         (back(2) == 0x0f && back(1) == 0x05);
}

}  // namespace

// Every method but CarriedAt() expects `mutex` to be held.
class Symbolizer::State {
 public:
  struct Answer {
    Symbol symbol;
    bool lasting = true;  // It holds until the mappings change.
  };

  explicit State(const TaskTable& tasks) : tasks_(tasks), images_(tasks.images()) {}

  Answer Resolve(std::int32_t pid, const Mapping& mapping, std::uint64_t address, PerfTime time) {
    const Image& image = *mapping.image;
    const CarriedName* carried = CarriedAt(pid, mapping, address, time);
    if (carried != nullptr && !carried->name.empty())
      return FromCarried(*carried, mapping, address);
    Answer answer;
    switch (image.kind()) {
      case Image::Kind::kFile:
        answer.symbol = InFile(mapping, address);
        if (answer.symbol.function == nullptr && carried != nullptr && carried->bounded) {
          return FromCarried(*carried, mapping, address);
        }
        break;
      case Image::Kind::kAnonymous:
        answer = InJitCode(image, pid, address, time);
        answer.lasting &= carried == nullptr;
        break;
      case Image::Kind::kKernel:
        if (carried != nullptr) break;  // What had no name then must not get one from a later boot.
        if (const auto found = images_.kernel().SymbolAt(address, image.name() != kKernelName)) {
          answer.symbol = {pool.Intern({.linkage_name = found->name,
                                        .dso = image.name(),
                                        .size = found->size,
                                        .offset = found->start}),
                           found->start};
        }
        break;
      case Image::Kind::kBpf:
      case Image::Kind::kTrampoline:
        answer.symbol = {
            pool.Intern(
                {.linkage_name = image.name(), .dso = image.name(), .size = image.record().size}),
            image.record().start};
        break;
      case Image::Kind::kData:
      case Image::Kind::kJitDump:
        break;
    }
    if (answer.symbol.function == nullptr) answer.symbol = {pool.Intern({.dso = image.name()})};
    if (!answer.symbol.function->bounded()) answer.symbol.start = 0;
    return answer;
  }

  std::optional<std::uint64_t> OffsetOfSymbol(const Image& image, std::string_view name) {
    const ElfSymbols& elf = NamesOf(image).elf;
    std::optional<std::uint64_t> start;
    for (const SymbolTable::Entry& entry : elf.table.entries()) {
      if (elf.table.NameOf(entry) != name) continue;
      if (start && *start != entry.start) return std::nullopt;
      start = entry.start;
    }
    return start ? elf.segments.OffsetOf(*start) : std::nullopt;
  }

  // It adds nothing to the pool, which the owner reads without the lock.
  AddressRange ExtentOf(const Mapping& mapping, std::uint64_t address) {
    const Image& image = *mapping.image;
    const bool in_kernel = image.kind() == Image::Kind::kKernel;
    if (!in_kernel && image.kind() != Image::Kind::kFile) return {};
    if (CarriedAt(-1, mapping, address, kEndOfTime) != nullptr) return {};
    if (in_kernel) {
      const auto found = images_.kernel().SymbolAt(address, image.name() != kKernelName);
      return found ? AddressRange{found->start, found->start + found->size} : AddressRange();
    }
    const auto [program, start] = images_.ProgramAt(image, mapping.OffsetOf(address));
    const std::uint64_t offset = mapping.OffsetOf(address) - start;
    const ElfSymbols& symbols = NamesOf(*program).elf;
    const auto linked = symbols.segments.AddressOf(offset);
    const GElf_Phdr* segment = linked ? symbols.segments.Holding(*linked) : nullptr;
    if (segment == nullptr) return {};
    AddressRange extent = symbols.stubs.ExtentOf(*linked)
                              .Within(symbols.table.ExtentOf(*linked))
                              .Within({segment->p_vaddr, segment->p_vaddr + segment->p_filesz});
    if (symbols.stubs.Find(*linked) == nullptr && symbols.table.Find(*linked) == nullptr) {
      const FrameRules::Bounds bounds = FramesOf(*program).BoundsAt(offset);
      extent = extent.Within({*linked - (offset - bounds.start), *linked + (bounds.end - offset)});
    }
    return {address - std::min(*linked - extent.start, address - mapping.start),
            address + std::min(extent.end - *linked, mapping.end - address)};
  }

  std::vector<const Function*> FindExported(std::int32_t pid, std::string_view name) {
    std::vector<const Function*> found;
    for (const Mapping& mapping : tasks_.MappingsOf(pid)) {
      const Image& image = *mapping.image;
      if (!mapping.executable || image.kind() != Image::Kind::kFile) continue;
      const auto [program, start] = images_.ProgramAt(image, mapping.file_offset);
      ImageNames& names = NamesOf(*program);
      if (!names.exported) IndexExported(names);
      for (auto [at, end] = names.exported->equal_range(name); at != end; ++at) {
        // The best name of its address stands for it.
        const SymbolTable::Entry* entry = names.elf.table.Find(at->second->start);
        if (entry != nullptr)
          found.push_back(FunctionOf(names, image, start, names.elf.table, *entry));
      }
    }
    return found;
  }

  // What the recording itself says of an address.
  const CarriedName* CarriedAt(std::int32_t pid, const Mapping& mapping, std::uint64_t address,
                               PerfTime time) const {
    MmapRecord record = mapping.image->record();
    if (mapping.image->kind() == Image::Kind::kAnonymous) record.pid = pid;
    return images_.opener().NameAt(record, mapping.OffsetOf(address), time);
  }

  std::mutex mutex;
  FunctionPool pool;

 private:
  Answer FromCarried(const CarriedName& name, const Mapping& mapping, std::uint64_t address) {
    const bool jit = mapping.image->kind() == Image::Kind::kAnonymous;
    const std::vector<std::string_view> aliases(name.aliases.begin(), name.aliases.end());
    const Function* function =
        pool.Intern({.linkage_name = name.name,
                     .dso = name.dso.empty() ? mapping.image->name() : name.dso,
                     .size = name.size,
                     .plt = name.plt,
                     .offset = jit ? 0 : name.offset,
                     .cold = name.cold},
                    aliases);
    return {{function, address - (mapping.OffsetOf(address) - name.offset)}, !jit};
  }

  // A file's stubs also lead to its own indirect functions, whatever their binding.
  static void IndexExported(ImageNames& names) {
    names.exported.emplace();
    for (const SymbolTable::Entry& entry : names.elf.table.entries()) {
      if (entry.type == SymbolTable::Type::kIndirectFunction ||
          (entry.type == SymbolTable::Type::kFunction &&
           entry.binding != SymbolTable::Binding::kLocal)) {
        names.exported->emplace(WithoutVersion(names.elf.table.NameOf(entry)), &entry);
      }
    }
  }

  // `program_start` is where the ELF file of `names` lies in `image`.
  const Function* FunctionOf(ImageNames& names, const Image& image, std::uint64_t program_start,
                             const SymbolTable& table, const SymbolTable::Entry& entry) {
    const Function*& function = names.functions[&entry];
    if (function != nullptr) return function;
    const std::uint64_t offset = names.elf.segments.OffsetOf(entry.start).value_or(entry.start);
    return function = pool.Intern({.linkage_name = table.NameOf(entry),
                                   .dso = image.name(),
                                   .size = entry.size,
                                   .plt = &table == &names.elf.stubs,
                                   .offset = program_start + offset},
                                  table.AliasesOf(entry));
  }

  ImageNames& NamesOf(const Image& image) {
    return names_.Get(image, [&] {
      auto names = std::make_unique<ImageNames>();
      if (image.kind() != Image::Kind::kFile) return names;
      // A file that the recording has named is not missed.
      const bool carried = images_.opener().NameAt(image.record(), 0, kEndOfTime) != nullptr;
      if (const auto file = carried ? images_.OpenQuietly(image) : images_.Open(image)) {
        names->elf =
            ReadElfSymbols((*file)->get(), images_.opener(), image.record().pid, image.name())
                .value_or(ElfSymbols());
      }
      return names;
    });
  }

  // Only read where symbols are lacking.
  const FrameRules& FramesOf(const Image& image) {
    return frames_.Get(image, [&] {
      const auto file = images_.OpenQuietly(image);
      return file ? std::make_unique<FrameRules>((*file)->get()) : std::make_unique<FrameRules>();
    });
  }

  // Without a function if nothing is known.
  Symbol InFile(const Mapping& mapping, std::uint64_t address) {
    const Image& image = *mapping.image;
    const auto [program, start] = mapping.executable
                                      ? images_.ProgramAt(image, mapping.OffsetOf(address))
                                      : ImageStore::Program{&image};
    const std::uint64_t offset = mapping.OffsetOf(address) - start;
    ImageNames& names = NamesOf(*program);
    const auto linked = names.elf.segments.AddressOf(offset);
    if (!linked) return {};
    for (const SymbolTable* table : {&names.elf.stubs, &names.elf.table}) {
      const SymbolTable::Entry* entry = table->Find(*linked);
      if (entry == nullptr) continue;
      return {FunctionOf(names, image, start, *table, *entry), address - (*linked - entry->start)};
    }
    if (!mapping.executable) return {};
    const FrameRules& frames = FramesOf(*program);
    const FrameRules::Bounds bounds = frames.BoundsAt(offset);
    if (!bounds.described) return {};
    const Function*& function = names.unnamed[bounds.start];
    if (function == nullptr) {
      function = pool.Intern({.dso = image.name(),
                              .size = bounds.end - bounds.start,
                              .offset = start + bounds.start,
                              .cold = frames.BeginsInsideFrame(bounds.start)});
    }
    return {function, address - (offset - bounds.start)};
  }

  Answer InJitCode(const Image& image, std::int32_t pid, std::uint64_t address, PerfTime time) {
    const JitDump* dump = tasks_.JitDumpOf(pid);
    const auto code_at = [&](std::uint64_t at) { return tasks_.CodeAt(pid, at, time); };
    const auto placed = dump == nullptr            ? std::nullopt
                        : images_.clock().emulated ? dump->FindLike(address, code_at)
                                                   : dump->Find(address, time);
    if (placed) {
      const JitDump::Function& jitted = *placed->function;
      return {{pool.Intern({.linkage_name = jitted.name,
                            .dso = dump->image().name(),
                            .size = jitted.code.size()}),
               placed->start},
              dump->FinalCountAt(address) == 1};
    }
    const bool live = images_.opener().live();
    ImageNames& names = NamesOf(image);
    UpdatePerfMap(names, image, live, time);
    Answer answer{{}, !live && (dump == nullptr || dump->FinalCountAt(address) == 0)};
    if (const PerfMap::Line* line = names.perf_map.Find(address)) {
      answer.symbol = {
          pool.Intern({.linkage_name = line->name, .dso = image.name(), .size = line->size}),
          line->start};
    }
    return answer;
  }

  void UpdatePerfMap(ImageNames& names, const Image& image, bool live, PerfTime time) {
    const auto last = std::exchange(names.perf_map_read_for, time);
    if (last && (!live || (time == *last && time != kEndOfTime))) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < names.next_attempt) return;
    if (const auto file = images_.Open(image)) {
      names.perf_map.Update((*file)->get(), live);
    } else {
      names.next_attempt = now + kPerfMapRetry;
    }
  }

  const TaskTable& tasks_;
  ImageStore& images_;
  PerImage<ImageNames> names_{kMaxTableBytes};
  PerImage<FrameRules> frames_{kMaxTableBytes};
};

Symbolizer::Symbolizer(const TaskTable& tasks)
    : tasks_(tasks), slots_(std::size_t{1} << kSlotBits), state_(std::make_unique<State>(tasks)) {}

Symbolizer::~Symbolizer() = default;

Symbol Symbolizer::ResolveAndCache(std::int32_t pid, std::uint64_t address, PerfTime time) {
  const auto mapping = tasks_.MappingAt(pid, address);
  std::unique_lock lock(state_->mutex);
  const auto [symbol, lasting] =
      mapping ? state_->Resolve(pid, *mapping, address, time) : State::Answer{{&function(0)}};
  lock.unlock();
  if (lasting)
    slots_[SlotOf(pid, address, kSlotBits)] = {address, tasks_.map_changes(), symbol, pid};
  if (watcher_) watcher_(pid, address, symbol);
  return symbol;
}

Symbol Symbolizer::ResolveOffset(const Image& image, std::uint64_t offset) {
  const std::lock_guard lock(state_->mutex);
  const Mapping whole{.end = UINT64_MAX, .executable = true, .image = &image};
  return state_->Resolve(image.record().pid, whole, offset, kEndOfTime).symbol;
}

std::optional<std::uint64_t> Symbolizer::OffsetOfSymbol(const Image& image, std::string_view name) {
  const std::lock_guard lock(state_->mutex);
  return state_->OffsetOfSymbol(image, name);
}

bool Symbolizer::Lasts(std::int32_t pid, std::uint64_t address, PerfTime time) {
  Resolve(pid, address, time);
  const Slot& slot = slots_[SlotOf(pid, address, kSlotBits)];
  return slot.address == address && slot.pid == pid && slot.stamp == tasks_.map_changes();
}

AddressRange Symbolizer::ExtentOf(const Mapping& mapping, std::uint64_t address) {
  const std::lock_guard lock(state_->mutex);
  return state_->ExtentOf(mapping, address);
}

std::uint64_t Symbolizer::CallSiteOf(std::int32_t pid, std::uint64_t return_address,
                                     PerfTime time) {
  constexpr std::size_t kLongest = kIndirectCallLengths.back();
  if (return_address < kLongest) return return_address;
  if (Resolve(pid, return_address, time).start != return_address) return return_address - 1;
  if (const auto mapping = tasks_.MappingAt(pid, return_address)) {
    const CarriedName* carried = state_->CarriedAt(pid, *mapping, return_address, time);
    if (carried != nullptr && (!carried->name.empty() || carried->bounded)) {
      return return_address - (carried->entered ? 0 : 1);
    }
  }
  const ByteSpan before = tasks_.CodeAt(pid, return_address - kLongest, time);
  const bool follows_call = before.size() < kLongest || EndsWithCall(before.first(kLongest));
  return return_address - (follows_call ? 1 : 0);
}

std::vector<const Function*> Symbolizer::TargetsOf(std::int32_t pid, const Function& stub) {
  const std::lock_guard lock(state_->mutex);
  return state_->FindExported(pid, stub.linkage_name.substr(0, stub.linkage_name.find('@')));
}

const Function& Symbolizer::function(std::uint32_t id) const {
  return state_->pool.functions()[id];
}

bool IsNamed(const Function& function, std::string_view wanted) {
  const auto is_wanted = [&](std::string_view name) {
    return !name.empty() && (name == wanted || WithoutVersion(name) == wanted);
  };
  const auto has_name = [&](const auto& names) {
    return is_wanted(names.name) || is_wanted(names.signature) || is_wanted(names.linkage_name) ||
           IsGoInstanceOf(names.name, wanted);
  };
  return has_name(function) || std::ranges::any_of(function.aliases, has_name);
}

}  // namespace auxreel

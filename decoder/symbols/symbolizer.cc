#include "decoder/symbols/symbolizer.h"

#include <chrono>
#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "decoder/code/jit_dump.h"
#include "decoder/code/kernel_files.h"
#include "decoder/code/per_image.h"
#include "decoder/symbols/demangle.h"
#include "decoder/symbols/elf_symbols.h"
#include "decoder/symbols/perf_map.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxTableBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;
constexpr auto kPerfMapRetry = std::chrono::milliseconds(10);

// Gives each function its one Function, whose text stays where it is.
class FunctionPool {
 public:
  FunctionPool() { functions_.emplace_back(); }

  // `place` keeps apart functions of one name and size in one dso.
  const Function* Intern(std::string_view dso, std::string_view linkage_name = {},
                         std::uint64_t place = 0, std::uint64_t size = 0, bool plt = false) {
    if (const auto known = index_.find({place, size, linkage_name, dso}); known != index_.end()) {
      return known->second;
    }
    if (functions_.size() >= Symbolizer::kMaxFunctions || text_bytes_ >= kMaxTextBytes) {
      return linkage_name.empty() ? &functions_.front() : Intern(dso);
    }
    const DemangledName names = Demangle(linkage_name);
    const Function& function = functions_.emplace_back(
        Function{static_cast<std::uint32_t>(functions_.size()), Keep(names.name),
                 Keep(names.signature), Keep(linkage_name), Keep(dso), size, plt});
    return index_[{place, size, function.linkage_name, function.dso}] = &function;
  }

  [[nodiscard]] const std::deque<Function>& functions() const { return functions_; }

 private:
  std::string_view Keep(std::string_view text) {
    const auto [kept, added] = texts_.emplace(text);
    if (added) text_bytes_ += text.size();
    return *kept;
  }

  using Key = std::tuple<std::uint64_t, std::uint64_t, std::string_view, std::string_view>;

  std::deque<Function> functions_;
  std::map<Key, const Function*> index_;
  std::unordered_set<std::string> texts_;
  std::size_t text_bytes_ = 0;
};

// What has been read for one image.
struct ImageNames {
  [[nodiscard]] std::size_t bytes() const { return elf.table.bytes() + elf.stubs.bytes(); }

  const Function* unnamed = nullptr;
  std::unordered_map<const void*, const Function*> functions;  // By table entry.
  ElfSymbols elf;

  PerfMap perf_map;
  std::optional<PerfTime> perf_map_read_for;
  std::chrono::steady_clock::time_point next_attempt;
};

}  // namespace

class Symbolizer::State {
 public:
  struct Answer {
    Symbol symbol;
    bool lasting = true;  // It holds until the mappings change.
  };

  explicit State(const TaskTable& tasks) : tasks_(tasks), images_(tasks.images()) {}

  Answer Resolve(std::int32_t pid, std::uint64_t address, PerfTime time) {
    const auto mapping = tasks_.MappingAt(pid, address);
    if (!mapping) return {{&pool.functions().front()}};
    const Image& image = *mapping->image;
    ImageNames& names = names_.Get(image, [&] { return ReadNames(image); });
    Answer answer{{names.unnamed}};
    switch (image.kind()) {
      case Image::Kind::kFile:
        answer.symbol = InFile(names, *mapping, address).value_or(answer.symbol);
        break;
      case Image::Kind::kAnonymous:
        answer = InJitCode(names, image, tasks_.JitDumpOf(pid), address, time);
        break;
      case Image::Kind::kKernel:
        if (const auto found = images_.kernel().SymbolAt(address, image.name() != kKernelName)) {
          answer.symbol = {pool.Intern(image.name(), found->name, found->start, found->size),
                           found->start};
        }
        break;
      case Image::Kind::kBpf:
      case Image::Kind::kTrampoline:
        answer.symbol = {pool.Intern(image.name(), image.name(), 0, image.record().size),
                         image.record().start};
        break;
      case Image::Kind::kData:
      case Image::Kind::kJitDump:
        break;
    }
    if (answer.symbol.function->name.empty()) answer.symbol.start = 0;
    return answer;
  }

  FunctionPool pool;

 private:
  std::unique_ptr<ImageNames> ReadNames(const Image& image) {
    auto names = std::make_unique<ImageNames>();
    names->unnamed = pool.Intern(image.name());
    if (image.kind() != Image::Kind::kFile) return names;
    if (const auto file = images_.Open(image)) {
      names->elf =
          ReadElfSymbols((*file)->get(), images_.opener(), image.record().pid, image.name())
              .value_or(ElfSymbols());
    }
    return names;
  }

  std::optional<Symbol> InFile(ImageNames& names, const Mapping& mapping, std::uint64_t address) {
    const auto linked = names.elf.segments.AddressOf(mapping.OffsetOf(address));
    if (!linked) return std::nullopt;
    for (const SymbolTable* table : {&names.elf.stubs, &names.elf.table}) {
      const SymbolTable::Entry* entry = table->Find(*linked);
      if (entry == nullptr) continue;
      const Function*& function = names.functions[entry];
      if (function == nullptr) {
        function = pool.Intern(mapping.image->name(), table->NameOf(*entry), entry->start,
                               entry->size, table == &names.elf.stubs);
      }
      return Symbol{function, address - (*linked - entry->start)};
    }
    return std::nullopt;
  }

  Answer InJitCode(ImageNames& names, const Image& image, const JitDump* dump,
                   std::uint64_t address, PerfTime time) {
    if (const auto placed = dump != nullptr ? dump->Find(address, time) : std::nullopt) {
      const JitDump::Function& jitted = *placed->function;
      return {
          {pool.Intern(dump->image().name(), jitted.name, 0, jitted.code.size()), placed->start},
          false};
    }
    const bool live = images_.opener().live();
    UpdatePerfMap(names, image, live, time);
    Answer answer{{names.unnamed}, !live && dump == nullptr};
    if (const PerfMap::Line* line = names.perf_map.Find(address)) {
      answer.symbol = {pool.Intern(image.name(), line->name, 0, line->size), line->start};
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
};

Symbolizer::Symbolizer(const TaskTable& tasks)
    : tasks_(tasks), slots_(std::size_t{1} << kSlotBits), state_(std::make_unique<State>(tasks)) {}

Symbolizer::~Symbolizer() = default;

Symbol Symbolizer::ResolveAndCache(std::int32_t pid, std::uint64_t address, PerfTime time) {
  const auto [symbol, lasting] = state_->Resolve(pid, address, time);
  if (lasting)
    slots_[SlotOf(pid, address, kSlotBits)] = {address, tasks_.map_changes(), symbol, pid};
  return symbol;
}

const Function& Symbolizer::function(std::uint32_t id) const {
  return state_->pool.functions()[id];
}

bool IsNamed(const Function& function, std::string_view wanted) {
  for (const std::string_view name : {function.name, function.signature, function.linkage_name}) {
    if (!name.empty() && (name == wanted || WithoutVersion(name) == wanted)) return true;
  }
  return false;
}

}  // namespace auxreel

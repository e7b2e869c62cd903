// From an address in a process to its function.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/address_range.h"
#include "base/hash.h"
#include "decoder/trace/task_table.h"
#include "proto/record/sample.h"

namespace auxreel {

// A function, the same wherever and by whomever it is mapped. It and its text, which is untrusted,
// live as long as the Symbolizer. Code without a symbol has empty names: it is one Function for
// each entry of .eh_frame, and one more for all the rest of its dso.
struct Function {
  struct Alias {
    std::string_view name;
    std::string_view signature;
    std::string_view linkage_name;
  };

  std::uint32_t id = 0;           // Dense, from 0, which stands for an address that is not mapped.
  std::string_view name;          // Demangled, as perf prints it: "ns::Parse".
  std::string_view signature;     // With the argument list: "ns::Parse(char const*)".
  std::string_view linkage_name;  // As in the file: "_ZN2ns5ParseEPKc".
  std::string_view dso;           // "/usr/bin/api", "[kernel.kallsyms]"; empty for id 0.
  std::uint64_t size = 0;
  bool plt = false;  // A stub, named "puts@plt".

  // The other symbols at its address: "_IO_puts" and "puts", or functions that a linker folded.
  std::span<const Alias> aliases;

  std::uint64_t offset = 0;  // Of its start, if it is in a file.
  bool cold = false;         // It has no name, and is a part that was moved out of a function.

  // Whether its start and size are known.
  [[nodiscard]] bool bounded() const { return size != 0 || !name.empty(); }
};

struct Symbol {
  const Function* function = nullptr;  // Never null.
  std::uint64_t start = 0;  // The function's address in this process, if it is bounded().
};

// Names addresses as the task table has them at present. A file's symbols are read when its first
// address is asked for. Owned by the thread that writes the table, except for ExtentOf().
class Symbolizer {
 public:
  // Past this many, further functions go without names.
  static constexpr std::size_t kMaxFunctions = std::size_t{1} << 20;

  explicit Symbolizer(const TaskTable& tasks);
  ~Symbolizer();

  // Pass the event's time: it tells apart JIT functions that had the same address.
  Symbol Resolve(std::int32_t pid, std::uint64_t address, PerfTime time = kEndOfTime) {
    const Slot& slot = slots_[SlotOf(pid, address, kSlotBits)];
    if (slot.address == address && slot.pid == pid && slot.stamp == tasks_.map_changes()) {
      return slot.symbol;
    }
    return ResolveAndCache(pid, address, time);
  }

  // An address in a sample. Those of a virtual machine are never given the host's names.
  Symbol Resolve(const Sample& sample, std::uint64_t address) {
    if (IsGuestMode(sample.misc)) return {&function(0)};
    return Resolve(sample.pid, address, OrLatest(sample.time));
  }

  // The same for an offset in a file, also after its processes have gone. `start` is an offset too.
  Symbol ResolveOffset(const Image& image, std::uint64_t offset);

  // The offset of a file's symbol, unless it has none or several of that linkage name.
  std::optional<std::uint64_t> OffsetOfSymbol(const Image& image, std::string_view name);

  // Whether what Resolve() gives holds until the mappings change. A JIT's names may not.
  bool Lasts(std::int32_t pid, std::uint64_t address, PerfTime time);

  // Addresses around `address` that all resolve to one Function. Empty if that may change, as in
  // JIT code. Any thread may call it.
  AddressRange ExtentOf(const Mapping& mapping, std::uint64_t address);

  // Where to look up an address of a call chain other than the first: one byte back, in the call,
  // since a call that never returns may be its function's last instruction. The start of a function
  // that no call precedes stays as it is: an interrupt or a signal put it there.
  std::uint64_t CallSiteOf(std::int32_t pid, std::uint64_t return_address,
                           PerfTime time = kEndOfTime);

  // What a stub may lead to: each function of its name that the process has mapped.
  std::vector<const Function*> TargetsOf(std::int32_t pid, const Function& stub);

  [[nodiscard]] const Function& function(std::uint32_t id) const;

  // Hears of each address that is looked up afresh, and so of every function, while it is mapped.
  using Watcher = std::function<void(std::int32_t pid, std::uint64_t address, const Symbol&)>;
  void Watch(Watcher watcher) { watcher_ = std::move(watcher); }

 private:
  class State;

  struct Slot {
    std::uint64_t address = 0;
    std::uint64_t stamp = 0;
    Symbol symbol;
    std::int32_t pid = 0;
  };
  static constexpr int kSlotBits = 14;

  Symbol ResolveAndCache(std::int32_t pid, std::uint64_t address, PerfTime time);

  const TaskTable& tasks_;
  std::vector<Slot> slots_;
  std::unique_ptr<State> state_;
  Watcher watcher_;
};

// Whether `wanted`, as a user would write it, names `function`: by any of its three names or those
// of an alias, with or without a symbol version.
bool IsNamed(const Function& function, std::string_view wanted);

}  // namespace auxreel

// The frames of call stacks, as dense numbers with names. Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/text.h"
#include "decoder/analysis/go_role.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// What a frame of a call stack shows: a function, code that has no name, or a label.
struct Routine {
  // Code that does not keep to calls and returns, known by its name.
  enum class Role {
    kPlain,
    kStub,         // It only passes a call on: a PLT entry, the lazy binder, a retpoline.
    kReturnThunk,  // It stands for a return instruction.
    kCold,         // A part of a function that the compiler moved away.
    kSetjmp,
    kUnwinder,   // It leaves by a jump into one of its callers.
    kResumer,    // The same, but never into the one that called it.
    kSwitcher,   // It goes on with another fiber.
    kProbePage,  // Where the kernel runs an instruction that a uprobe displaced.
    kGoRuntime,  // It has a GoRole.

    // The kernel's.
    kRestarter,   // Tracing may be switched off below it, and on again below the same call.
    kTaskSwitch,  // From its first instruction on, the CPU runs another task.
    kTaskEnd,     // A task's last call.
    kHalt,        // The CPU sleeps in it.

    kInlined,  // A label for a function that was inlined into the one below it.
  };

  std::uint32_t id = 0;                // Dense, from 0.
  std::string name;                    // Untrusted, and never empty.
  const Function* function = nullptr;  // Null for a label.
  Role role = Role::kPlain;
  GoRole go_role = GoRole::kNone;

  [[nodiscard]] bool named() const { return function != nullptr && !function->name.empty(); }
  [[nodiscard]] bool bounded() const { return function != nullptr && function->bounded(); }
  [[nodiscard]] bool stub() const { return role == Role::kStub || role == Role::kReturnThunk; }
  [[nodiscard]] std::string_view dso() const { return function != nullptr ? function->dso : ""; }
  [[nodiscard]] bool in_kernel() const { return dso().starts_with("[kernel"); }  // Not a module.
  [[nodiscard]] std::string_view dso_name() const { return FileName(dso()); }
};

// Makes each Routine once, and keeps it in place.
class Routines {
 public:
  // Past this many, code without a name is no longer told apart by its address.
  static constexpr std::size_t kMaxEntryPoints = 1 << 18;

  explicit Routines(const TaskTable& tasks) : tasks_(tasks) {}

  // A function without a name goes by its file offset: "libz.so.1+0x3a40". All the code of a file
  // whose bounds are unknown too is one routine: "[libz.so.1]".
  const Routine& Of(const Function& function) {
    const bool known = function.id < by_function_.size() && by_function_[function.id] != nullptr;
    return known ? *by_function_[function.id] : AddFunction(function);
  }

  // Code of the latter kind that is called at `address`, named as the former.
  const Routine& CalledAt(const Function& unnamed, std::int32_t pid, std::uint64_t address,
                          PerfTime time);

  // Such as the name of a thread.
  const Routine& Label(std::string_view text, Routine::Role role = Routine::Role::kPlain);

  [[nodiscard]] const Routine& operator[](std::size_t id) const { return all_[id]; }
  [[nodiscard]] std::size_t size() const { return all_.size(); }

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const { return key.first * 0x9e3779b1 + key.second; }
  };
  using ByKey = std::unordered_map<Key, const Routine*, KeyHash>;

  const Routine& Add(std::string name, const Function* function, Routine::Role role);
  const Routine& AddFunction(const Function& function);

  const TaskTable& tasks_;
  std::deque<Routine> all_;
  std::vector<const Routine*> by_function_;
  ByKey by_offset_;
  ByKey by_address_;  // A cache in front of the maps.
  std::map<std::pair<std::string_view, Routine::Role>, const Routine*> labels_;
};

}  // namespace auxreel

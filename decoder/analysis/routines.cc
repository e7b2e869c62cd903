#include "decoder/analysis/routines.h"

#include <algorithm>
#include <initializer_list>

#include <fmt/core.h>

namespace auxreel {
namespace {

// `name` is without what the compiler adds to a copy, such as ".constprop.0". A marker of the
// linker's, such as __sched_text_start, has the address of the first function that follows it.
Routine::Role KernelRoleOf(std::string_view name) {
  using enum Routine::Role;
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (name.starts_with("__SCT__") || is({"__static_call_text_start", "__indirect_thunk_start"})) {
    return kStub;
  }
  if (is({"srso_safe_ret", "srso_alias_safe_ret", "__x86_return_skl"})) return kReturnThunk;
  if (is({"__schedule", "__sched_text_start", "intel_pt_interrupt", "pt_event_snapshot_aux",
          "ctx_resched", "perf_rotate_context", "__perf_event_stop"})) {
    return kRestarter;
  }
  if (name == "__switch_to") return kTaskSwitch;
  if (name == "do_task_dead") return kTaskEnd;
  if (name.starts_with("intel_idle") || name.starts_with("mwait_idle") ||
      is({"native_safe_halt", "pv_native_safe_halt", "native_halt", "default_idle",
          "__cpuidle_text_start", "acpi_safe_halt", "acpi_idle_do_entry", "io_idle",
          "acpi_processor_ffh_cstate_enter"})) {
    return kHalt;
  }
  return kPlain;
}

Routine::Role RoleOf(const Function& function) {
  using enum Routine::Role;
  const std::string_view name = function.linkage_name.substr(0, function.linkage_name.find('@'));
  const auto starts = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
  };
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };

  if (function.dso == "[uprobes]") return kProbePage;
  if (function.plt || starts({"_dl_runtime_resolve", "__x86_indirect_", "__llvm_retpoline_",
                              "__llvm_external_retpoline_", "__x86.get_pc_thunk."})) {
    return kStub;
  }
  if (name == "_PROCEDURE_LINKAGE_TABLE_") return kStub;  // Some linkers name the table's head.
  if (name.ends_with("_return_thunk")) return kReturnThunk;
  if (function.cold || name.ends_with(".cold") || has(".cold.")) return kCold;
  if (function.dso.starts_with("[kernel")) return KernelRoleOf(name.substr(0, name.find('.')));
  if (GoRoleOf(name) != GoRole::kNone) return kGoRuntime;
  if (name.ends_with("setjmp")) return kSetjmp;
  if (name == "_Unwind_Resume") return kResumer;
  if (has("longjmp") || starts({"_Unwind_RaiseException", "_Unwind_ForcedUnwind"}))
    return kUnwinder;
  if (name.ends_with("swapcontext") || name.ends_with("setcontext") ||
      name.ends_with("_fcontext")) {
    return kSwitcher;
  }
  return kPlain;
}

}  // namespace

const Routine& Routines::Add(std::string name, const Function* function, Routine::Role role) {
  const GoRole go_role = role == Routine::Role::kGoRuntime ? GoRoleOf(name) : GoRole::kNone;
  return all_.emplace_back(static_cast<std::uint32_t>(all_.size()), std::move(name), function, role,
                           go_role);
}

const Routine& Routines::AddFunction(const Function& function) {
  std::string name(function.name);
  if (name.empty() && function.bounded()) {
    name = fmt::format("{}+{:#x}", FileName(function.dso), function.offset);
  } else if (name.empty()) {
    const std::string_view file = FileName(function.dso);
    name = file.empty() ? "[unknown]" : file.starts_with('[') ? file : fmt::format("[{}]", file);
  }
  if (function.id >= by_function_.size()) by_function_.resize(function.id + 1);
  return *(by_function_[function.id] = &Add(std::move(name), &function, RoleOf(function)));
}

const Routine& Routines::CalledAt(const Function& unnamed, std::int32_t pid, std::uint64_t address,
                                  PerfTime time) {
  if (by_address_.size() >= kMaxEntryPoints) by_address_.clear();
  const std::uint64_t where = std::uint64_t{static_cast<std::uint32_t>(pid)} << 32 | unnamed.id;
  const Routine*& cached = by_address_[{where, address}];
  if (cached != nullptr) return *cached;

  const Routine& whole = Of(unnamed);
  const auto mapping = tasks_.MappingAt(pid, address, time);
  const bool in_file = mapping && mapping->image->kind() == Image::Kind::kFile;
  const Key key{unnamed.id, in_file ? mapping->OffsetOf(address) : address};
  if (const auto known = by_offset_.find(key); known != by_offset_.end()) {
    cached = known->second;
  } else if (by_offset_.size() >= kMaxEntryPoints) {
    cached = &whole;
  } else {
    cached = by_offset_[key] = &Add(in_file ? fmt::format("{}+{:#x}", whole.dso_name(), key.second)
                                            : fmt::format("{:#x}", address),
                                    &unnamed, whole.role);
  }
  return *cached;
}

const Routine& Routines::Label(std::string_view text, Routine::Role role) {
  if (const auto known = labels_.find({text, role}); known != labels_.end()) return *known->second;
  const Routine& label = Add(std::string(text), nullptr, role);
  return *(labels_[{label.name, role}] = &label);
}

}  // namespace auxreel

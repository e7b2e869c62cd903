#include "decoder/analysis/go_role.h"

#include <algorithm>
#include <array>
#include <utility>

namespace auxreel {

GoRole GoRoleOf(std::string_view name) {
  using enum GoRole;
  using Entry = std::pair<std::string_view, GoRole>;
  constexpr auto kRoles = std::to_array<Entry>({
      {"rt0_go", kStart},         {"mcall", kSwitch},
      {"morestack", kSwitch},     {"morestack_noctxt", kSwitch},
      {"park_m", kPark},          {"preemptPark", kYield},
      {"gosched_m", kYield},      {"goschedguarded_m", kYield},
      {"gopreempt_m", kYield},    {"goschedImpl", kYield},
      {"goyield_m", kYield},      {"exitsyscall0", kYield},
      {"exitsyscallNoP", kYield}, {"coroswitch_m", kHandOver},
      {"recovery", kRecover},     {"goexit", kReturned},
      {"goexit0", kEnd},          {"schedule", kSchedule},
      {"stoplockedm", kLocked},   {"gogo", kResume},
  });
  constexpr std::string_view kPackage = "runtime.";
  constexpr std::string_view kAssembly = ".abi0";

  if (name == "gogo") return kResume;  // The second half of runtime.gogo, which has no package.
  if (!name.starts_with(kPackage)) return kNone;
  name.remove_prefix(kPackage.size());
  if (name.ends_with(kAssembly)) name.remove_suffix(kAssembly.size());
  const auto* found = std::ranges::find(kRoles, name, &Entry::first);
  return found == kRoles.end() ? kNone : found->second;
}

}  // namespace auxreel

// Routines that belong to no recording, so that the views can print what comes from a file or a
// stream. Each is made once, and stays in place. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "decoder/analysis/routines.h"

namespace auxreel {

class RoutineStore {
 public:
  RoutineStore() = default;
  RoutineStore(RoutineStore&&) = default;  // A copy's routines would point into the original.

  // Without a `dso` it is a label. `named` is false for code that has no symbol.
  const Routine& Get(std::string_view name, std::string_view dso = {}, bool named = false) {
    const auto [found, added] = all_.try_emplace({std::string(name), std::string(dso), named});
    auto& [routine, function] = found->second;
    if (!added) return routine;
    routine = {static_cast<std::uint32_t>(all_.size() - 1), std::string(name),
               dso.empty() ? nullptr : &function};
    function = {.name = named ? std::string_view(routine.name) : "",
                .dso = std::get<1>(found->first)};
    return routine;
  }

 private:
  std::map<std::tuple<std::string, std::string, bool>, std::pair<Routine, Function>> all_;
};

}  // namespace auxreel

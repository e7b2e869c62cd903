// Turns a StackProfile into the Profiles that the views print. Any thread may call it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "decoder/analysis/views/profiler.h"
#include "decoder/profile/routine_store.h"
#include "decoder/profile/stack_profile.h"

namespace auxreel {

// From and to the word that --cost takes.
std::optional<Weight> ParseWeight(std::string_view word);
std::string_view NameOfWeight(Weight weight);

inline std::uint64_t Weigh(const StackProfile::Cost& cost, Weight weight) {
  return weight == Weight::kCount ? cost.count : (weight == Weight::kWall ? cost.wall : cost.self);
}

// Whether the event has any cost, and one of this kind.
bool HasWeight(const StackProfile::Event& event, Weight weight);

// One for each event that has the weight, as Profiler::Take() gives them. `stacks` must have only
// FrameDetail::kNames, and come from a ProfileBuilder. The results point into `routines`.
std::vector<Profile> ArrangeProfiles(const StackProfile& stacks, Weight weight,
                                     RoutineStore& routines);

}  // namespace auxreel

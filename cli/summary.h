#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"
#include "proto/event/events.h"
#include "proto/event/source.h"

// Counts in words, for the closing lines of commands.
namespace auxreel {

// "2 triggers: 1 snapshot, 1 suppressed, 0 lost".
std::string DescribeTriggers(const TriggerStatus& counts);

}  // namespace auxreel

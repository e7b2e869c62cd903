#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/event/events.h"
#include "proto/event/source.h"

// Counts in words, for the closing lines of commands.
namespace auxreel {

std::string FormatCount(std::uint64_t count);                     // "1,200"
std::string Counted(std::uint64_t count, std::string_view noun);  // "1,200 calls"

// "1,200 samples, 4 MiB of trace; nothing lost". With `selected`, "7 of 1,200 samples".
std::string DescribeSummary(const LossLedger& summary, std::optional<std::uint64_t> selected = {});

// "2 triggers: 1 snapshot, 1 suppressed, 0 lost".
std::string DescribeTriggers(const TriggerStatus& counts);

}  // namespace auxreel

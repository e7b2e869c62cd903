// Sizes and times, as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace auxreel {

// "4M", "4MiB", "4 mb", "1.5G", or plain bytes. Every prefix is a power of 1024.
Result<std::uint64_t> ParseSize(std::string_view text);

// "5ms", "1.5s", "2min", "10 µs". A unit is required, except for 0.
Result<std::chrono::nanoseconds> ParseDuration(std::string_view text);

// For people: "32 MiB", "1.5 KiB"; "4.2 ms".
std::string FormatSize(std::uint64_t bytes);
std::string FormatDuration(std::chrono::nanoseconds duration);

std::string FormatCount(std::uint64_t count);                     // "1,200"
std::string Counted(std::uint64_t count, std::string_view noun);  // "1,200 calls"

}  // namespace auxreel

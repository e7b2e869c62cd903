#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/event/session.h"

// What a session's `other_features` say of the recorded host. Empty where they say nothing.
namespace auxreel {

// "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz"
std::string CpuDescription(const Session& session);

// Package by package, and with the threads of a core next to each other.
std::vector<std::int32_t> CpusByTopology(const Session& session);

}  // namespace auxreel

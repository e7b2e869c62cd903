#pragma once

#include "daemon/server/registry.h"
#include "proto/wire/value.h"

namespace auxreel {

// One item of the `recordings` of a status reply.
Value DescribeEntry(const Entry& entry, const Launcher& launcher);

// Why it is not running, if there is a reason to give.
std::string ReasonOf(const Entry& entry);

}  // namespace auxreel

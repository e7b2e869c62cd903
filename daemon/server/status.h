// Describes recordings for `status`, from the last counts that each has sent. For the server's
// thread.
#pragma once

#include "daemon/server/recording_table.h"
#include "proto/wire/value.h"

namespace auxreel {

// One item of the `recordings` of a status reply.
Value DescribeEntry(const Entry& entry, const RecordingTable& table);

}  // namespace auxreel

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "decoder/trace/task_table.h"
#include "proto/event/events.h"

namespace auxreel {

// The x86 instruction at a sample's address, from the code of that time.
struct SampledInstruction {
  ByteSpan bytes;    // Valid until the task table changes.
  std::string text;  // In AT&T syntax.
};

// Nothing where the code is not to be had, or where no instruction ran.
std::optional<SampledInstruction> InstructionOf(const SampleEvent& event, const TaskTable& tasks,
                                                bool disassemble);

}  // namespace auxreel

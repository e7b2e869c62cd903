#pragma once

#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/diagnosis.h"

namespace auxreel {

// Traces the known routine in a child, decodes the trace, and compares the two paths. The last line
// of the report is the verdict.
Result<std::vector<Diagnosis>> RunSelfTest(bool emulate);

}  // namespace auxreel

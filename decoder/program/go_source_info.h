// Lines and inlined calls from Go's own table, which a stripped program has too.
#pragma once

#include <memory>

#include "decoder/program/go_table.h"
#include "decoder/program/source_info.h"

namespace auxreel {

// `others`, which may be null, answers for the code that is not Go's, as C is with cgo.
std::unique_ptr<SourceInfo> MakeGoSourceInfo(GoTable table, std::unique_ptr<SourceInfo> others);

}  // namespace auxreel

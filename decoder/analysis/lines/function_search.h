// Finds the function that a user has named among those that ran.
#pragma once

#include <string>
#include <vector>

#include "decoder/analysis/lines/counted_code.h"
#include "decoder/pipeline/filter.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {

// A function, and then the part of it that the compiler moved away as cold.
using FunctionParts = std::vector<CountedFunction>;

// Each that has the name, with a template's instances and the compiler's clones. If there is none,
// the error says where it was inlined, or which name may be meant.
Result<std::vector<FunctionParts>> FindCountedFunctions(const CodeProfile& profile,
                                                        SourceLines& lines, const std::string& name,
                                                        const EventFilter& dsos);

}  // namespace auxreel

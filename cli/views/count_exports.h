// The formats of `export` that are made of exact counts: lcov, callgrind and bolt. Used on the main
// thread.
#pragma once

#include <string_view>

#include "cli/views/view_arguments.h"

namespace auxreel {

bool IsCountFormat(std::string_view format);

Result<> ExportCounts(ViewArguments& input, std::string_view format);

}  // namespace auxreel

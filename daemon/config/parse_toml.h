// Turns TOML into a Value, so that config keys and requests are read by the same code.
#pragma once

#include <string_view>

#include "base/result.h"
#include "proto/wire/value.h"

namespace auxreel {

// Every value has its line, and members are in the order of the text. An error starts "LINE: ".
Result<Value> ParseToml(std::string_view text);

}  // namespace auxreel

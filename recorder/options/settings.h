// Feeds options from a tree of values, where parse_arguments.cc feeds them from words.
#pragma once

#include <span>
#include <string>

#include "base/result.h"
#include "proto/wire/value.h"
#include "recorder/options/arguments.h"

namespace auxreel {

// An option's key in the config and in requests: "aux_size" for --aux-size.
std::string KeyOf(const Option& option);

// Sets options from the members of `object`, a table of the config or a request's parameters. An
// error names the key, after its line if it has one, as in "12: aux_size: ...".
Result<> ApplySettings(const Value& object, std::span<const Option> options);

// An error about `value`, in the same form.
Failure FailAt(const Value& value, const std::string& message);

}  // namespace auxreel

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/check.h"
#include "tests/support/bytes.h"

// Each NAME_fuzzer.cc defines Seeds() and Fuzz(). What must hold of any input is an AUXREEL_CHECK.
// No input may choose a file of the host: code, sysfs and the like are the target's own.
namespace auxreel::test {

// Sound inputs, which reach the depths that random bytes would not.
std::vector<std::string> Seeds();

void Fuzz(ByteSpan input);

}  // namespace auxreel::test

#pragma once

#include <string>

namespace auxreel::test {

// `command`, through sudo for anyone but root.
std::string AsRoot(const std::string& command);

// For a test that needs root: `if (RanAgainAsRoot()) return;`. False for root. For anyone else it
// runs the current test through sudo, and fails if that does.
bool RanAgainAsRoot();

}  // namespace auxreel::test

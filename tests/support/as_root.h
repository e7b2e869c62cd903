#pragma once

namespace auxreel::test {

// For a test that needs root: `if (RanAgainAsRoot()) return;`. False for root. For anyone else it
// runs the current test through sudo, and fails if that does.
bool RanAgainAsRoot();

}  // namespace auxreel::test

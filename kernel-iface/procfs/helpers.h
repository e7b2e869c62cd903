// The processes that work for this one, as the daemon's workers do. A recording leaves them out
// wherever it leaves out the recorder itself. Thread-safe, and cheap enough for each record.
#pragma once

#include <cstdint>

namespace auxreel {

void SetHelper(std::int32_t pid, bool helps);
[[nodiscard]] bool IsHelper(std::int32_t pid);

}  // namespace auxreel

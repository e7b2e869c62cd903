// Aborts on a bug of our own, in every build type. Never for something that input can cause.
#pragma once

namespace auxreel {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace auxreel

#define AUXREEL_CHECK(condition) \
  ((condition) ? void() : ::auxreel::CheckFailed(#condition, __FILE__, __LINE__))

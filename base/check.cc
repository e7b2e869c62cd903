#include "base/check.h"

#include <cstdio>
#include <cstdlib>

namespace auxreel {

void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "auxreel: bug at %s:%d: %s does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace auxreel

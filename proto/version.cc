#include "proto/version.h"

namespace auxreel {

std::string_view Version() { return AUXREEL_VERSION; }

}  // namespace auxreel

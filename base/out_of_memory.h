// After this call, running out of memory or threads, on any thread, ends `program` with a message
// and status 1, where it would abort.
#pragma once

namespace auxreel {

void ExitWhenOutOfMemory(const char* program);

}  // namespace auxreel

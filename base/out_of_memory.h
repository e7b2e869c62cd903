#pragma once

namespace auxreel {

// From here on, running out of memory or threads, on any thread, ends `program` with a message and
// status 1, where it would abort.
void ExitWhenOutOfMemory(const char* program);

}  // namespace auxreel

#pragma once

#include <functional>
#include <thread>

namespace auxreel {

// Starts a named thread that takes no signals: those are for the program's own threads.
std::thread StartServiceThread(const char* name, std::function<void()> body);

}  // namespace auxreel

#pragma once

#include <string>
#include <vector>

// Holds what we synthesize equal to what stock perf does from the same file.
namespace auxreel::test {

// The lines of a command that must succeed.
std::vector<std::string> Output(const std::string& command);

struct Comparison {
  std::string letters;
  std::string fields = "tid,time,event,ip,addr";
  std::size_t at_least = 1;
};

// perf prints both its own events and ours, so every field is compared as perf reads it. It names
// synthesized events with their modifiers, and we do not.
void ExpectSameSamples(const std::string& file, const Comparison& how);

// A sample record holds neither flags nor IPC, so these are compared in the two programs' text.
void ExpectSameFlags(const std::string& file, const std::string& letters, bool ipc = false);

}  // namespace auxreel::test

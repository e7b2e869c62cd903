// The peer that writes nothing: runs libipt's block decoder over a capture, and prints how many
// instructions it found.

#include <cstdio>

#include "proto/perfdata/replay.h"
#include "tests/oracle/libipt.h"

namespace auxreel::test {
namespace {

Result<std::uint64_t> CountInstructions(const char* path) {
  AUXREEL_ASSIGN(const auto file, ReplaySource::Open(path));
  AUXREEL_ASSIGN(const ThreadTraces traces, ReadThreadTraces(*file));
  return LibiptInstructionCount(traces);
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  const auto count = auxreel::test::CountInstructions(argc > 1 ? argv[1] : "-");
  if (!count) {
    fmt::print(stderr, "{}\n", count.error().message);
    return 1;
  }
  fmt::print("{}\n", *count);
}

// The peer that writes nothing: runs libipt's block decoder over a capture, and prints how many
// instructions it found. With --size before the file, prints how many bytes of trace it holds.

#include <cstdio>
#include <string_view>

#include "proto/perfdata/replay.h"
#include "tests/oracle/libipt.h"

namespace auxreel::test {
namespace {

Result<std::uint64_t> Count(const char* path, bool size_only) {
  AUXREEL_ASSIGN(const auto file, ReplaySource::Open(path));
  AUXREEL_ASSIGN(const ThreadTraces traces, ReadThreadTraces(*file));
  if (!size_only) return LibiptInstructionCount(traces);
  std::uint64_t size = 0;
  for (const ThreadTrace& thread : traces.threads) size += thread.bytes.size();
  return size;
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  const auto count =
      auxreel::test::Count(argv[argc - 1], argc > 2 && std::string_view(argv[1]) == "--size");
  if (!count) {
    fmt::print(stderr, "{}\n", count.error().message);
    return 1;
  }
  fmt::print("{}\n", *count);
}

// slow_server GO: a server beside the stand-in PMU. Its trace wraps any small ring many times over;
// once the file GO is there, one request takes long and ends in a round of seven loops.

#include <unistd.h>

#include "tests/vm/programs/traced_round.h"

// NOLINTNEXTLINE(readability-identifier-naming): the name is that of a C server.
extern "C" [[gnu::noinline]] void handle_request(bool slow) {
  if (slow) usleep(3'000'000);
  auxreel::test::RunRound(slow ? 7 : 3000);
}

int main(int /*argc*/, char** argv) {
  while (access(argv[1], F_OK) != 0) {
    handle_request(false);
    usleep(5000);
  }
  for (int request = 0; request < 200; ++request) handle_request(false);
  handle_request(true);
  pause();
}

// slow_server GO: a server whose trace wraps any small ring many times over. Once the file GO is
// there, one request takes long and ends in seven calls of lookup().

#include <unistd.h>

// Tests know these by their plain names.
[[gnu::noipa]] void Lookup() asm("lookup");
[[gnu::noipa]] void HandleRequest(bool slow) asm("handle_request");

void Lookup() {}

void HandleRequest(bool slow) {
  if (slow) usleep(3'000'000);
  for (int left = slow ? 7 : 3000; left > 0; --left) Lookup();
}

int main(int /*argc*/, char** argv) {
  while (access(argv[1], F_OK) != 0) {
    HandleRequest(false);
    usleep(5000);
  }
  for (int request = 0; request < 200; ++request) HandleRequest(false);
  HandleRequest(true);
  pause();
}

// Spins at the bottom of a known stack, without frame pointers: main, Outer, the C library's qsort,
// Compare, a signal's frame, Handler, Recurse as often as argv[1] says, and then Spin or the vdso.

#pragma GCC optimize("omit-frame-pointer")

#include <signal.h>
#include <stdlib.h>
#include <time.h>

static int depth;
static volatile unsigned long sink;

void Spin(void) {
  while (clock() < CLOCKS_PER_SEC / 4) {
    struct timespec now;
    for (int i = 0; i < 1000; ++i) clock_gettime(CLOCK_MONOTONIC, &now);
    for (int i = 0; i < 20000; ++i) ++sink;
  }
}

void Recurse(int left) {
  volatile char room[256];
  room[0] = 0;
  if (left > 1) {
    Recurse(left - 1);
  } else {
    Spin();
  }
  sink += (unsigned long)room[0];
}

void Handler(int number) {
  Recurse(depth);  // NOLINT(bugprone-signal-handler): it is raised by the thread that it runs on.
  sink += (unsigned long)number;
}

int Compare(const void* a, const void* b) { return raise(SIGUSR1) + (a < b); }

void Outer(void) {
  int items[2] = {0};
  qsort(items, 2, sizeof items[0], Compare);
}

int main(int argc, char** argv) {
  depth = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
  signal(SIGUSR1, Handler);
  Outer();
  return 0;
}

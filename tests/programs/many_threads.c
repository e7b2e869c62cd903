// many_threads ROUNDS COUNT: in each round, COUNT threads are alive at once. Prints a line a round.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMaxThreads = 2048, kStackSize = 64 << 10 };

static pthread_barrier_t all_alive;

static void* Meet(void* unused) {
  pthread_barrier_wait(&all_alive);
  return unused;
}

int main(int argc, char** argv) {
  if (argc != 3 || atoi(argv[2]) > kMaxThreads) return 2;
  const unsigned count = (unsigned)atoi(argv[2]);
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, kStackSize);
  pthread_barrier_init(&all_alive, NULL, count);
  for (int round = 0; round < atoi(argv[1]); ++round) {
    static pthread_t threads[kMaxThreads];
    for (unsigned i = 0; i < count; ++i) {
      if (pthread_create(&threads[i], &small, Meet, NULL) != 0) return 1;
    }
    for (unsigned i = 0; i < count; ++i) pthread_join(threads[i], NULL);
    dprintf(1, "%d\n", round);
  }
  return 0;
}

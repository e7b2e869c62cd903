// Loads the library in argv[1], and calls its Answer() from a thread that was running before it was
// mapped and makes no system call in between.

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static int (*_Atomic answer)(void);
static atomic_int started;

static void* Ask(void* result) {
  started = 1;
  // Instructions that are slow to emulate keep the trace of a long wait small.
  while (answer == NULL) __asm__ volatile("fld1; .rept 100; fsin; .endr; fstp %st(0)");
  *(int*)result = answer();
  return NULL;
}

int main(int argc, char** argv) {
  int result = 0;
  pthread_t thread;
  pthread_create(&thread, NULL, Ask, &result);
  while (!started) sched_yield();
  void* library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) return 1;
  answer = (int (*)(void))dlsym(library, "Answer");
  pthread_join(thread, NULL);
  printf("%d\n", result);
  return 0;
}

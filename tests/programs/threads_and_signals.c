// Threads that call through pointers and recurse while signals arrive: from a timer at any
// instruction, from each other, two at once, and from faults that the handler repairs or leaves.

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { kThreads = 3, kPage = 4096, kAlarms = 20 };

static atomic_int alarms;
static atomic_int handled;
static atomic_int sum;
static char* guarded;
static sigjmp_buf escape;

static void OnAlarm(int signal) { alarms += signal == SIGALRM; }
static void OnUser(int signal) { handled += signal != 0; }
static void OnIllegal(int signal) { siglongjmp(escape, signal); }

static void OnFault(int signal) {
  mprotect(guarded, kPage, PROT_READ | PROT_WRITE);
  OnUser(signal);
}

static int Twice(int n) { return 2 * n; }
static int Square(int n) { return n * n; }

// Deeper than the hardware's return stack.
static int Descend(int depth) {
  static int (*const volatile kSteps[])(int) = {Twice, Square};
  return depth == 0 ? 0 : Descend(depth - 1) ^ kSteps[depth % 2](depth);
}

static void* Work(void* name) {
  pthread_setname_np(pthread_self(), name);
  for (int round = 0; round < 10; ++round) {
    sum += Descend(100);
    pthread_kill(pthread_self(), SIGUSR1);
  }
  return NULL;
}

static void TakeTwoSignalsAtOnce(void) {
  sigset_t both;
  sigemptyset(&both);
  sigaddset(&both, SIGUSR1);
  sigaddset(&both, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &both, NULL);
  raise(SIGUSR1);
  raise(SIGUSR2);
  pthread_sigmask(SIG_UNBLOCK, &both, NULL);
}

static void Fault(void) {
  guarded = mmap(NULL, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(guarded, 1, kPage);
  if (sigsetjmp(escape, 1) == 0) __builtin_trap();
  __asm__ volatile("int3");
}

int main(void) {
  signal(SIGALRM, OnAlarm);
  signal(SIGUSR1, OnUser);
  signal(SIGUSR2, OnUser);
  signal(SIGTRAP, OnUser);
  signal(SIGSEGV, OnFault);
  signal(SIGILL, OnIllegal);

  char names[kThreads][16] = {"worker-0", "worker-1", "worker-2"};
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, Work, names[i]);
  for (int i = 0; i < kAlarms; ++i) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 10 + i}, NULL);
    while (alarms == i) sum += Descend(i % 4);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  TakeTwoSignalsAtOnce();
  Fault();
  printf("%d alarms, %d other signals\n", alarms, handled);
  return 0;
}

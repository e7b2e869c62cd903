// Starts programs in each way that there is, and prints what it and they see. With arguments, it is
// one of those programs.

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

static char* environment[] = {"LD_PRELOAD=", "VALGRIND_LAUNCHER=mine", "VALGRIND_OPTS=--help",
                              NULL};

static int Describe(char** argv) {
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  printf("%s %s from %s, blocked %d, ignored %d:", argv[0], argv[1], (char*)getauxval(AT_EXECFN),
         sigismember(&blocked, SIGUSR1), signal(SIGUSR2, SIG_DFL) == SIG_IGN);
  for (char** variable = environ; *variable != NULL; ++variable) printf(" %s", *variable);
  return puts("") < 0;
}

static void ShareMemoryWithChild(void) {
  static volatile int global;
  volatile int local = 0;
  if (vfork() == 0) {  // NOLINT(bugprone-unsafe-functions)
    usleep(20000);
    global = local = 42;
    _exit(0);
  }
  printf("vfork: %d %d\n", global, local);
  wait(NULL);
}

static void* ExecAgain(void* unused) {
  execve("/proc/self/exe", (char*[]){"third", "thread", NULL}, environment);
  return unused;
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (argc > 1) return Describe(argv);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, SIGUSR1);
  sigprocmask(SIG_BLOCK, &one, NULL);
  signal(SIGUSR2, SIG_IGN);

  ShareMemoryWithChild();
  pid_t child = 0;
  puts(strerror(posix_spawn(&child, "/no/such/program", NULL, NULL, argv, environment)));
  posix_spawn(&child, argv[0], NULL, NULL, (char*[]){"first", "spawn", NULL}, environment);
  wait(NULL);
  if (fork() == 0) {
    const int self = open(argv[0], O_RDONLY);
    fexecve(dup3(self, 99, O_CLOEXEC), (char*[]){"second", "descriptor", NULL}, environment);
    _exit(1);
  }
  wait(NULL);

  static char huge[200 << 10];
  memset(huge, 'x', sizeof huge - 1);
  execve(argv[0], (char*[]){huge, "too long", NULL}, environment);
  puts(strerror(errno));

  pthread_t thread;
  pthread_create(&thread, NULL, ExecAgain, NULL);
  pthread_join(thread, NULL);
  return 1;
}

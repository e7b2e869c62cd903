// Faults whose handler looks at the registers, repairs the cause and resumes, as garbage collectors
// and managed runtimes do. Prints what it saw, which must be the same on any x86-64.

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { kPage = 4096 };

static char* page;
static const void* volatile expected_ip;
static volatile int exact;
static volatile long seen_rbx;

static void OnFault(int signal, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  exact += registers[REG_RIP] == (greg_t)expected_ip;
  seen_rbx = registers[REG_RBX];
  if (signal == SIGFPE) {
    registers[REG_RCX] = 2;
  } else if (registers[REG_RIP] == (greg_t)info->si_addr) {  // Returns from a call to nowhere.
    registers[REG_RIP] = *(greg_t*)registers[REG_RSP];
    registers[REG_RSP] += 8;
  } else {
    mprotect(page, kPage, PROT_READ | PROT_WRITE);
  }
}

// The instruction at the label 1 is to fault.
#define EXPECT_FAULT "lea 1f(%%rip), %%r11; mov %%r11, %[ip];"

static void Report(const char* what, long result) {
  printf("%s: %s, %ld\n", what, exact == 1 ? "exact" : "missed", result);
  exact = 0;
  mprotect(page, kPage, PROT_NONE);
}

static long Push(void) {
  long moved = 0;
  __asm__ volatile(EXPECT_FAULT
                   "mov %%rsp, %%r10; mov %[top], %%rsp; 1: push $7;"
                   "mov %[top], %[moved]; sub %%rsp, %[moved]; mov %%r10, %%rsp"
                   : [ip] "=m"(expected_ip), [moved] "=&r"(moved)
                   : [top] "r"(page + kPage)
                   : "r10", "r11", "memory");
  return moved;
}

static long Fill(void) {
  char* at = page;
  long count = 100;
  __asm__ volatile(EXPECT_FAULT "1: rep stosb"
                   : [ip] "=m"(expected_ip), "+D"(at), "+c"(count)
                   : "a"('x')
                   : "r11", "memory");
  return (long)strlen(page);
}

static long LoadForNothing(void) {
  __asm__ volatile(EXPECT_FAULT "mov $5, %%ebx; 1: test %%eax, (%[page]); xor %%ebx, %%ebx"
                   : [ip] "=m"(expected_ip)
                   : [page] "r"(page)
                   : "rbx", "r11", "memory");
  return seen_rbx;
}

static long Divide(void) {
  long quotient = 84;
  __asm__ volatile(EXPECT_FAULT "xor %%ecx, %%ecx; xor %%edx, %%edx; 1: div %%rcx; mov $1, %%ecx"
                   : [ip] "=m"(expected_ip), "+a"(quotient)
                   :
                   : "rcx", "rdx", "r11");
  return quotient;
}

static long CallNowhere(void) {
  expected_ip = page;
  ((void (*)(void))page)();
  return 0;
}

int main(void) {
  static char stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  const struct sigaction action = {.sa_sigaction = OnFault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGFPE, &action, NULL);
  page = mmap(NULL, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  Report("push", Push());
  Report("rep", Fill());
  Report("load", LoadForNothing());
  Report("divide", Divide());
  Report("call", CallNowhere());
  return 0;
}

// A static program without a C library, which would choose its code by CPUID. It has each kind of
// instruction that Valgrind treats in a way of its own.

static char buffer[300];
static volatile unsigned long sum;

static unsigned long Fibonacci(unsigned long n) {
  return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);
}

static void Strings(void) {
  for (unsigned long size = 0; size < sizeof buffer; size += 100) {
    char* at = buffer;
    unsigned long count = size;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(count) : "a"(size) : "memory");
    at = buffer;
    count = sizeof buffer;
    __asm__ volatile("repne scasb" : "+D"(at), "+c"(count) : "a"(0) : "memory");
  }
}

static void Oddities(void) {
  __asm__ volatile(
      "mov $5, %%ecx; 1: nop; loop 1b; jrcxz 2f; nop; 2: inc %%ecx; jrcxz 3f; nop; 3:"
      "lock incq %0; xchg %%rcx, %0; lock cmpxchg %%rdx, %0; pause;"
      "sub $128, %%rsp; call 4f; 4: pop %%rcx; add $128, %%rsp; jmp 5f; 5:"
      ".rept 100; nop; .endr"
      : "+m"(sum)
      :
      : "rax", "rcx");
}

// Asks whether it runs on Valgrind, which does nothing on a CPU.
static unsigned long ClientRequest(void) {
  static const unsigned long request[6] = {0x1001};
  unsigned long answer = 0;
  __asm__ volatile(
      "rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
      : "+d"(answer)
      : "a"(request));
  return answer;
}

__attribute__((force_align_arg_pointer)) void Start(void) {
  unsigned long (*volatile function)(unsigned long) = Fibonacci;
  sum = function(14);
  Strings();
  Oddities();
  __asm__ volatile("syscall" : : "a"(231 /* exit_group */), "D"(ClientRequest()));
}

// Generates code and rewrites it in each way that runtimes do, and tells nobody. Each piece calls
// Even() or Odd(). Prints how often it has reached them.

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kPage = 4096, kRounds = 10, kAll = PROT_READ | PROT_WRITE | PROT_EXEC };

typedef void Callee(void);
typedef void Piece(Callee* even, Callee* odd);

static int calls[2];
void Even(void) { ++calls[0]; }
void Odd(void) { ++calls[1]; }

// nop; jmp *%rdi, and nop; jmp +0; jmp *%rsi. Their branches differ, so the trace of one cannot be
// decoded with the bytes of the other.
static const unsigned char kPieces[2][5] = {{0x90, 0xff, 0xe7}, {0x90, 0xeb, 0x00, 0xff, 0xe6}};

__attribute__((naked)) static void InText(void) { __asm__("nop; jmp *%rdi; int3; int3"); }

static void Call(void* code) { ((Piece*)code)(Even, Odd); }

static void Alternate(char* writable, char* executable) {
  for (int round = 0; round < kRounds; ++round) {
    memcpy(writable, kPieces[round % 2], sizeof kPieces[0]);
    Call(executable);
  }
}

static char* Map(int protection, int flags, int fd) {
  return mmap(NULL, kPage, protection, flags, fd, 0);
}

int main(void) {
  char* code = Map(kAll, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  Alternate(code, code);

  // The first piece comes back as it was, and the other is entered in its middle.
  for (int round = 0; round < kRounds; ++round) {
    memcpy(code + 64, kPieces[round % 2], sizeof kPieces[0]);
    Call(code + 64 + round % 2);
  }

  // movb $0xe6, 1(%rip); jmp *%rdi, which has become jmp *%rsi by the time that it runs.
  memcpy(code + 128, "\xc6\x05\x01\0\0\0\xe6\xff\xe7", 9);
  Call(code + 128);

  // Never writable and executable at once.
  for (int round = 0; round < kRounds; ++round) {
    mprotect(code, kPage, PROT_READ | PROT_WRITE);
    memcpy(code, kPieces[round % 2], sizeof kPieces[0]);
    mprotect(code, kPage, PROT_READ | PROT_EXEC);
    Call(code);
  }

  const int memory = memfd_create("code", 0);
  if (ftruncate(memory, kPage) != 0) return 1;
  Alternate(Map(PROT_WRITE, MAP_SHARED, memory), Map(PROT_READ | PROT_EXEC, MAP_SHARED, memory));

  char* text = (char*)InText;
  Call(text);
  mprotect(text - (uintptr_t)text % kPage, 2 * kPage, kAll);
  Alternate(text, text);

  if (fork() == 0) {  // A child has its parent's code.
    Call(code);
    _exit(0);
  }
  wait(NULL);
  printf("%d even, %d odd\n", calls[0], calls[1]);
  return 0;
}

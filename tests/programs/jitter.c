// A very small JIT: it writes a function to anonymous memory and calls it, and then calls Done().
// It names the function in a perf map and, given a folder, logs it there in a jitdump.

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// jmp +0; mov $42, %eax; ret
static const unsigned char kCode[] = {0xeb, 0x00, 0xb8, 42, 0, 0, 0, 0xc3};
static const char kName[] = "logged_function";

static int WriteJitDump(const char* folder, uint64_t address) {
  char path[4096];
  snprintf(path, sizeof path, "%s/jit-%d.dump", folder, getpid());
  FILE* dump = fopen(path, "w+");
  if (dump == NULL) return 0;
  const uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, (uint32_t)getpid()};
  const uint32_t load[6] = {0, 56 + sizeof kName + sizeof kCode};
  const uint64_t place[4] = {address, address, sizeof kCode};
  fwrite(header, sizeof header, 1, dump);
  fwrite(load, sizeof load, 1, dump);
  fwrite(place, sizeof place, 1, dump);
  fwrite(kName, sizeof kName, 1, dump);
  fwrite(kCode, sizeof kCode, 1, dump);
  fflush(dump);
  // This mapping is how a profiler hears of the file.
  return mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED;
}

void Done(int result) { printf("%d %d\n", getpid(), result); }

int main(int argc, char** argv) {
  void* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, kCode, sizeof kCode);
  mprotect(page, 4096, PROT_READ | PROT_EXEC);

  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE* map = fopen(path, "w");
  if (map == NULL) return 1;
  fprintf(map, "%lx %zx mapped_function\n", (uintptr_t)page, sizeof kCode);
  fclose(map);
  if (argc > 1 && !WriteJitDump(argv[1], (uintptr_t)page)) return 1;

  const int result = ((int (*)(void))page)();
  // Enough trace for a PSB, where a decoder that has lost its way finds it again.
  for (volatile int i = 0; i < 200000; ++i) continue;
  Done(result);
  return 0;
}

// usage: ticker COUNT [FIFO]
// Calls tick() COUNT times, or for ever if that is 0. With a FIFO, does so for each byte read.
#include <stdio.h>
#include <stdlib.h>

static volatile unsigned long sum;

void tick(unsigned long number) { sum += number % 3 == 0 ? number : 1; }

void burst(unsigned long count) {
  for (unsigned long i = 0; count == 0 || i < count; ++i) tick(i);
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const unsigned long count = strtoul(argv[1], NULL, 10);
  if (argc == 2) {
    burst(count);
    return 0;
  }
  FILE* gate = fopen(argv[2], "r");
  if (gate == NULL) return 1;
  while (fgetc(gate) != EOF) burst(count);
  return 0;
}

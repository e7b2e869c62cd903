// Dies in LastWords, with no handler: of a bad store, or with an argument, of abort().

#include <stdlib.h>

static int* volatile nowhere;

void LastWords(int aborts) {
  if (aborts) abort();
  *nowhere = 1;
}

void Doomed(int aborts) {
  LastWords(aborts);
  *nowhere = 2;
}

int main(int argc, char** argv) {
  Doomed(argc > 1 && argv[1] != NULL);
  return 0;
}

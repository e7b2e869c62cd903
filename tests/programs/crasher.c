// Dies in LastWords, with no handler, of a bad store.

static int* volatile nowhere;

void LastWords(void) { *nowhere = 1; }

void Doomed(void) {
  LastWords();
  *nowhere = 2;
}

int main(void) {
  Doomed();
  return 0;
}

// Counts primes and sorts them by their last digits, and fails if the results are wrong. The
// comments mark lines for tests.
#include <stdio.h>
#include <stdlib.h>

enum { kLimit = 1000 };

static char composite[kLimit];
static int primes[kLimit];

int Sieve(int limit) {
  int count = 0;
  for (int n = 2; n < limit; ++n) {  // outer
    if (composite[n]) {              // test
      continue;
    }
    primes[count++] = n;                      // prime
    for (int m = 2 * n; m < limit; m += n) {  // inner
      composite[m] = 1;
    }
  }
  if (count == 0) {
    puts("none");  // never
  }
  return count;
}

static int ByLastDigit(const void* a, const void* b) {
  return *(const int*)a % 10 - *(const int*)b % 10;
}

int Weigh(int prime) {
  switch (prime % 10) {
    case 1:
      return prime / 3;
    case 2:
      return prime + 7;
    case 3:
      return prime ^ 5;
    case 4:
      abort();  // cold
    case 5:
      return prime * prime;
    case 7:
      return prime >> 1;
    default:
      return 1;
  }
}

int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }

void Unused(void) { puts("unused"); }

int main(int argc, char** argv) {
  (void)argv;
  const int count = Sieve(kLimit + 1 - argc);
  qsort(primes, count, sizeof *primes, ByLastDigit);
  int weight = 0;
  int i = 0;
  do {
    weight += Weigh(primes[i]);
  } while (++i < count);
  printf("%d %d %d\n", count, weight, Fibonacci(11 + argc));
  return count == 168 && primes[count - 1] % 10 == 9 ? 0 : 1;
}

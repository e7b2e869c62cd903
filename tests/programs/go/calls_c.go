// Calls a C function that ends in a tail call, and so has no return of its own.
package main

/*
#cgo CFLAGS: -O2
static volatile long sum;
static __attribute__((noinline)) void add(int n) { for (int i = 0; i < n; ++i) sum += i; }
__attribute__((noinline)) void twice(int n) { add(n); add(n); }
*/
import "C"

import "time"

func main() {
	for i := 0; i < 100; i++ {
		C.twice(1000)
		time.Sleep(10 * time.Millisecond)
	}
}

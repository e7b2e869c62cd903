// A recursion that makes its goroutine's stack grow, and a loop. The comments mark lines for tests.
package main

import "os"

//go:noinline
func deep(n int) int {
	var frame [200]int
	if n == 0 {
		return 0
	}
	frame[n%200] = n
	return deep(n-1) + frame[3]
}

//go:noinline
func thirds(n int) int {
	sum := 0
	for i := 0; i < n; i++ { // loop
		if i%3 == 0 {
			sum += i
		}
	}
	return sum
}

func main() {
	if deep(100)+thirds(99+len(os.Args)) == 0 {
		os.Exit(1) // never
	}
}

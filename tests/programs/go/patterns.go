// What goroutines do to call stacks. The first argument names a pattern. It imports next to
// nothing, so that its traces are short.
package main

import (
	"os"
	"runtime"
	"sync"
	"time"
)

var sink int

func square(n int) int { return n * n }

func mix(n int) int { return square(n)&7 + n }

//go:noinline
func work(n int) int {
	for i := 0; i < 20; i++ {
		n = mix(n + i)
	}
	return n
}

// Runs each function as a goroutine, and waits for them all.
func together(functions ...func()) {
	var all sync.WaitGroup
	all.Add(len(functions))
	for _, function := range functions {
		go func(function func()) { defer all.Done(); function() }(function)
	}
	all.Wait()
}

// It parks twice, so the first time it resumes it does not show who called it.
//
//go:noinline
func exchange() { runtime.Gosched(); time.Sleep(10 * time.Microsecond) }

//go:noinline
func leftWork() { sink += work(1) }

//go:noinline
func rightWork() { sink += work(2) }

//go:noinline
func left() {
	for i := 0; i < 100; i++ {
		exchange()
		leftWork()
	}
}

//go:noinline
func right() {
	for i := 0; i < 100; i++ {
		exchange()
		rightWork()
	}
}

//go:noinline
func nap(length time.Duration) { time.Sleep(length) }

//go:noinline
func longNap() { nap(200 * time.Millisecond) }

//go:noinline
func shortNaps() {
	for i := 0; i < 20; i++ {
		nap(time.Millisecond)
	}
}

//go:noinline
func descend(depth int) int {
	var pad [64]int
	pad[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + pad[1]
}

//go:noinline
func fail() { runtime.Gosched(); panic("meant") }

//go:noinline
func recovers() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	fail()
	return false
}

// It makes no call, so only a signal can preempt it.
//
//go:noinline
func spin(turns int) (sum int) {
	for i := 0; i < turns; i++ {
		sum += i
	}
	return sum
}

//go:noinline
func spinner() { sink += spin(3000000); rightWork() }

//go:noinline
func collector() {
	for i := 0; i < 3; i++ {
		runtime.GC()
		leftWork()
	}
}

// Every way to leave a function that a probe could upset.
//
//go:noinline
func checked(n int) (result int) {
	defer func() {
		if recover() != nil {
			result = -n
		}
	}()
	switch {
	case n%1000 == 0:
		return descend(n / 100)
	case n%100 == 0:
		panic(n)
	case n%10 == 0:
		runtime.Gosched()
	}
	return work(n)
}

func checksums() {
	var sums [100]int
	var functions []func()
	for part := range sums {
		part := part
		functions = append(functions, func() {
			for n := part*1000 + 1; n <= (part+1)*1000; n++ {
				sums[part] = sums[part]*31 + checked(n)
			}
			if part%10 == 0 {
				runtime.GC()
			}
		})
	}
	together(functions...)
	for _, sum := range sums {
		println(sum)
	}
}

func main() {
	switch os.Args[1] {
	case "exchange":
		together(left, right)
	case "naps":
		together(longNap, shortNaps)
	case "alike":
		together(shortNaps, shortNaps)
	case "grow":
		together(func() { sink += descend(200) })
	case "recover":
		together(left, func() { recovers(); rightWork() })
	case "preempt":
		together(collector, spinner)
	case "checksums":
		checksums()
	case "compute":
		sink = spin(200000000)
	}
}

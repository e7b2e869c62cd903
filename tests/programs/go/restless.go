// Does what Go's runtime needs of a machine: threads, preemption by signal, a garbage collection, a
// fault that becomes a panic, and vfork.
package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"sync/atomic"
)

//go:noinline
func touch(pointer *[4]int) (outcome string) {
	defer func() {
		if recover() != nil {
			outcome = "recovered"
		}
	}()
	_ = *pointer
	return "no fault"
}

func main() {
	var state int32
	go func() {
		atomic.StoreInt32(&state, 1)
		for atomic.LoadInt32(&state) == 1 { // Only a signal can stop this for the collector.
		}
	}()
	for atomic.LoadInt32(&state) == 0 {
		runtime.Gosched()
	}
	runtime.GC()
	atomic.StoreInt32(&state, 2)
	child, _ := exec.Command("/bin/echo", "child").Output()
	fmt.Print(touch(nil), " ", string(child))
}

// An HTTP server that sends itself requests over loopback, several at a time. Every 40th is slow,
// in turn by sleeping, by computing and by doing so with a stack that grows. It prints how many
// requests it found slow itself.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	clients  = 8
	requests = 240
	slow     = 400 * time.Millisecond
)

var foundSlow int32

//go:noinline
func spin(length time.Duration) (sum int) {
	for start := time.Now(); time.Since(start) < length; {
		for i := 0; i < 100000; i++ {
			sum += i * i
		}
	}
	return sum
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
func serve(number int) (result int) {
	if number%40 != 0 {
		time.Sleep(time.Millisecond)
		return 0
	}
	switch number / 40 % 3 {
	case 1:
		result = spin(slow / 8)
	case 2:
		result = descend(2000)
	}
	time.Sleep(slow)
	return result
}

func handle(out http.ResponseWriter, request *http.Request) {
	number, _ := strconv.Atoi(request.URL.RawQuery)
	start := time.Now()
	result := serve(number)
	if time.Since(start) > slow*3/4 {
		atomic.AddInt32(&foundSlow, 1)
	}
	fmt.Fprintln(out, result)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, http.HandlerFunc(handle))
	var next int32 = -1
	var all sync.WaitGroup
	for i := 0; i < clients; i++ {
		all.Add(1)
		go func() {
			defer all.Done()
			for n := atomic.AddInt32(&next, 1); n < requests; n = atomic.AddInt32(&next, 1) {
				reply, err := http.Get(fmt.Sprintf("http://%s/?%d", listener.Addr(), n))
				if err != nil {
					panic(err)
				}
				io.Copy(io.Discard, reply.Body)
				reply.Body.Close()
			}
		}()
	}
	all.Wait()
	fmt.Println(foundSlow)
}

// Each goroutine goes to another depth, so that some call comes at the very end of each size of stack.
package main

import (
	"fmt"
	"sync"
)

//go:noinline
func visit(depth int, name string) int { return depth + len(name) }

//go:noinline
func descend(depth, left int) int {
	if left == 0 {
		return visit(depth, "leaf")
	}
	return descend(depth, left-1) + 1
}

func main() {
	var ready, done sync.WaitGroup
	start, results := make(chan bool), make([]int, 4000)
	for i := range results {
		ready.Add(1)
		done.Add(1)
		go func(i int) {
			defer done.Done()
			ready.Done()
			<-start
			results[i] = descend(i%200, i%200)
		}(i)
	}
	ready.Wait()
	close(start)
	done.Wait()
	sum := 0
	for _, result := range results {
		sum += result
	}
	fmt.Println(sum)
}

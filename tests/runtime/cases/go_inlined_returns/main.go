package main

import "sync"

type cell struct{ depth int }

var (
	lock  sync.Mutex
	total int
)

//go:noinline
func grow(n int) int {
	var pad [64]int
	if n > 0 {
		pad[n%64] = grow(n - 1)
	}
	return pad[n%64] + 1
}

// The stack moves, with the cell, while this call is open.
func measure(c *cell) {
	c.depth = grow(200)
}

//go:noinline
func fill(c *cell) {
	measure(c)
	grow(0)
}

//go:noinline
func work(group *sync.WaitGroup) {
	var c cell
	fill(&c)
	for i := 0; i < 100; i++ {
		lock.Lock()
		total += c.depth
		lock.Unlock()
	}
	group.Done()
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go work(&group)
	}
	group.Wait()
	println(total)
}

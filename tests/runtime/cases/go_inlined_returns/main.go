package main

import "sync"

type cell struct{ depth int }

type account struct {
	lock  sync.Mutex
	total int
}

var shared account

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

// Go gives the atomic instruction of this Lock the position of the loop.
//
//go:noinline
func pay(a *account) {
	for i := 0; i < 100; i++ {
		a.lock.Lock()
		a.total++
		a.lock.Unlock()
	}
}

//go:noinline
func work(group *sync.WaitGroup) {
	var c cell
	fill(&c)
	pay(&shared)
	shared.lock.Lock()
	shared.total += c.depth
	shared.lock.Unlock()
	group.Done()
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go work(&group)
	}
	group.Wait()
	println(shared.total)
}

package main

import "sync"

var (
	lock   sync.Mutex
	lines  = []int{1, 3, 5, 7, 9, 11, 13, 15}
	output []byte
	total  int
	adder  = add
)

// It starts with a loop that has two ways back to its head.
func search(a []int, x int) int {
	i, j := 0, len(a)
	for i < j {
		if h := (i + j) / 2; a[h] <= x {
			i = h + 1
		} else {
			j = h
		}
	}
	return i
}

// Its loop is entered in the middle, and reloads the caller's variables after the call that `append` makes.
func indent(n int) {
	for i := 0; i < n; i++ {
		output = append(output, '\t')
	}
}

// DWARF does not list the first parameter.
func add(_ int, amount int) { total += amount }

// The slow path of the lock reloads `x`, and that instruction has a position in `search`.
//
//go:noinline
func write(x int, mark byte, isFirst bool) {
	lock.Lock()
	total += search(lines, x)
	lock.Unlock()
	if isFirst {
		indent(x)
	}
	output = append(output, mark)
}

func main() {
	for x := 0; x < 16; x++ {
		write(x, 'x', x%4 == 0)
	}
	println(total, len(output))
	add(7, total)
	if total < 0 {
		adder(7, 5)
	}
}

package main

import "fmt"

type Shelf struct {
	label string
	count int
}

//go:noinline
func (s *Shelf) Put(name string, count int) int {
	s.count += count
	return len(name) + s.count
}

//go:noinline
func Double[T int32 | int64](value T) T { return 2 * value }

//go:noinline
func risky(n int) int {
	if n%2 == 1 {
		panic(n)
	}
	return n + 1
}

//go:noinline
func guarded(n int) (result int) {
	defer func() {
		if recover() != nil {
			result = -n
		}
	}()
	return risky(n)
}

func main() {
	shelf, checksum := &Shelf{label: "top"}, 0
	for n := 0; n < 50; n++ {
		checksum += shelf.Put("jam", n) + int(Double(int32(n))) + int(Double(int64(n))) + guarded(n)
	}
	fmt.Println(checksum)
}

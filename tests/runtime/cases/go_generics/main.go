package main

type Stack[T any] struct{ items []T }

//go:noinline
func (s *Stack[T]) Drop(count int) int {
	total += count
	return count + 1
}

func (s *Stack[T]) Peek(depth int) { total += depth }

type Pair[T any] struct{ a, b T }

//go:noinline
func (p Pair[T]) Pick(which int) T {
	total += which
	return p.a
}

//go:noinline
func First[T any](_ int, value T, count int) { total += count }

func Small[T any](value T, count int) { total += count }

type stack interface {
	Drop(int) int
	Peek(int)
}

type outer struct{ *Stack[int] }

// Calls through these variables pass wrappers.
var (
	stacks []stack
	picker interface{ Pick(int) int }
	bound  func(int) int
	first  = First[uint]
	small  = Small[uint]
	total  int
)

func main() {
	numbers := &Stack[int]{}
	stacks, picker, bound = []stack{&Stack[string]{}, outer{numbers}}, Pair[int]{}, numbers.Drop
	numbers.Drop(1)
	bound(1)
	numbers.Peek(2)
	for _, s := range stacks {
		s.Drop(1)
		s.Peek(2)
	}
	picker.Pick(3)
	Pair[string]{}.Pick(3)
	First(0, 10, 4)
	first(0, 10, 4)
	Small(1, 5)
	small(1, 5)
	println(total)
}

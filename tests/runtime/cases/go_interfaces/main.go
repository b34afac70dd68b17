// The implementations of Store.Put are called with 0, 1, 2 and so on. All else gets -1.
package main

import "fmt"

type Store interface {
	Put(n int) int
	Size() int
}

type Disk struct{ used int }

//go:noinline
func (d *Disk) Put(n int) int { d.used += n; return d.used }
func (d *Disk) Size() int     { return d.used }

// A call through the interface passes a wrapper, which copies the value.
type Memory struct{ size int }

//go:noinline
func (m Memory) Put(amount int) int { return m.size * amount }
func (m Memory) Size() int          { return m.size }

type Logged struct {
	lines int
	*Disk
}

// Half is no Store, but Whole is one with its Put.
type Half struct{ sum int }

//go:noinline
func (h *Half) Put(n int) int { h.sum += 2 * n; return h.sum }

type Whole struct{ Half }

func (w *Whole) Size() int { return w.sum }

// Hiding has its own Put, so Shelf's implements nothing.
type Shelf struct{ books int }

//go:noinline
func (s *Shelf) Put(n int) int { s.books -= n; return s.books }

type Hiding struct{ Shelf }

//go:noinline
func (h *Hiding) Put(n int) int { return 3*n + h.books }
func (h *Hiding) Size() int     { return h.books }

// Wrapped gets its Put from whatever is in an embedded interface.
type Adder interface {
	Put(n int) int
	Add()
}

type Inner struct{ sum int }

//go:noinline
func (i *Inner) Put(n int) int { i.sum += 4 * n; return i.sum }
func (i *Inner) Add()          {}

type Wrapped struct{ Adder }

func (Wrapped) Size() int { return 0 }

type List[T any] struct{ items []T }

//go:noinline
func (l *List[T]) Put(n int) int { return n + len(l.items) }
func (l *List[T]) Size() int     { return len(l.items) }

// Narrow has both names, but another signature.
type Narrow struct{ sum int32 }

//go:noinline
func (s *Narrow) Put(n int32) int { s.sum += n; return int(s.sum) }
func (s *Narrow) Size() int       { return 1 }

// Direct is never put into an interface value, so the program has no descriptor of it.
type Direct struct{ sum int }

//go:noinline
func (d *Direct) Put(n int) int { d.sum += 5 * n; return d.sum }

//go:noinline
func (d *Direct) Size() int { return d.sum }

var stores = []Store{
	&Disk{}, Memory{2}, &Memory{3}, &Logged{Disk: &Disk{}}, &Whole{}, &Hiding{}, Wrapped{&Inner{}}, &List[string]{},
}
var shelf, narrow = &Shelf{}, &Narrow{}
var others = []any{shelf, narrow}

func main() {
	checksum := len(others)
	for n, store := range stores {
		checksum += store.Put(n) + store.Size() + shelf.Put(-1) + narrow.Put(-1) + narrow.Size()
	}
	var direct Direct
	checksum += direct.Put(len(stores)) + direct.Size()
	fmt.Println(checksum, len(fmt.Sprint(others...)) > 0)
}

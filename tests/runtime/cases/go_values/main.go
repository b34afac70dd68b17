package main

import "fmt"

type Point struct{ x, y int32 }

type Shape interface{ Area(scale float64) float64 }

//go:noinline
func (p Point) Area(scale float64) float64 { return float64(p.x*p.y) * scale }

//go:noinline
func split(values []int, corners [3]int, n int) (int, error) { return len(values) + corners[1] + n, nil }

var total int

func add(n int) { total += n }

//go:noinline
func worker(n int, done chan bool) { done <- true }

var shape Shape

func main() {
	done := make(chan bool)
	for n := 0; n < 50; n++ {
		shape = Point{int32(n), 2}
		total += int(shape.Area(1.5))
		sum, _ := split(make([]int, 3), [3]int{0, n, 0}, n)
		add(sum)
		go worker(n, done)
		<-done
	}
	fmt.Println(total)
}

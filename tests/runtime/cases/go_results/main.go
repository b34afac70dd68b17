package main

import (
	"errors"
	"fmt"
)

//go:noinline
func cut(text string, n int) (head string, left int) {
	left = len(text) - n
	fmt.Println(left)
	return text[:n], left
}

// The deferred call makes older releases of Go list each result twice.
//
//go:noinline
func divide(a, b int) (int, int, [2]int) {
	defer fmt.Sprint(a)
	return a / b, a % b, [2]int{a, b}
}

//go:noinline
func invert(n int) (inverse int, err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("zero")
		}
	}()
	return 60 / n, nil
}

var err = errors.New("a global, which the result hides")

func main() {
	for n := 0; n < 4; n++ {
		fmt.Println(cut("abcde", n))
		fmt.Println(divide(20+n, 7))
		fmt.Println(invert(n))
	}
	fmt.Println(err)
}

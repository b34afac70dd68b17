// `messages CAPACITY COUNT` sends numbers from one goroutine to another, and prints the time for each.
// `messages crowd COUNT` keeps so many goroutines waiting, and prints its longest pause at the first input.
package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

func consumer(numbers <-chan int, done chan<- bool) {
	for range numbers {
	}
	done <- true
}

func messages(capacity, count int) {
	numbers, done := make(chan int, capacity), make(chan bool)
	go consumer(numbers, done)
	start := time.Now()
	for n := 0; n < count; n++ {
		numbers <- n
	}
	close(numbers)
	<-done
	fmt.Println("nanoseconds:", float64(time.Since(start))/float64(count))
}

func crowd(count int) {
	channels, done := make([]chan int, count), make(chan bool)
	for i := range channels {
		channels[i] = make(chan int)
		go consumer(channels[i], done)
		channels[i] <- i
	}
	go func() {
		fmt.Println("ready")
		os.Stdin.Read(make([]byte, 1))
		done <- true
	}()
	for longest, last := time.Duration(0), time.Now(); ; last = time.Now() {
		select {
		case <-done:
			fmt.Println("milliseconds:", longest.Milliseconds())
			for _, c := range channels {
				close(c)
			}
			return
		case <-time.After(time.Millisecond):
			if pause := time.Since(last); pause > longest {
				longest = pause
			}
		}
	}
}

func main() {
	count, _ := strconv.Atoi(os.Args[2])
	if capacity, err := strconv.Atoi(os.Args[1]); err == nil {
		messages(capacity, count)
	} else {
		crowd(count)
	}
}

package first

// First returns the answer that arrives first. The goroutines of the others are left blocked.
func First(answers ...int) int {
	results := make(chan int)
	for _, answer := range answers {
		go func(answer int) { results <- answer }(answer)
	}
	return <-results
}

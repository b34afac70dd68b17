package worker

type Worker struct{ done chan struct{} }

func New() *Worker { return &Worker{make(chan struct{})} }

// Stop recovers from any panic, which hides that a second call closes a closed channel.
func (w *Worker) Stop() {
	defer func() { recover() }()
	close(w.done)
}

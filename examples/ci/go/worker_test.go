package worker

import "testing"

func TestStopTwice(t *testing.T) {
	w := New()
	defer w.Stop()
	w.Stop()
	<-w.done
}

func TestStopOnce(t *testing.T) {
	w := New()
	w.Stop()
	<-w.done
}

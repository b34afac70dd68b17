// A service that quotes prices, with a client of its own. Each request that times out leaves a goroutine behind.
//
//	go build && ./quotes &
//	monitor --pid $!
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

var (
	fixed    = flag.Bool("fixed", false, "leave room for an answer that comes too late")
	requests = flag.Int("requests", 0, "exit after so many requests (0: never)")
	delays   = map[string]time.Duration{"rope": 0, "lamp": 300 * time.Millisecond}
)

func lookup(item string, answer chan<- int) {
	time.Sleep(delays[item])
	answer <- 10 * len(item)
}

func quote(w http.ResponseWriter, r *http.Request) {
	item, room := r.FormValue("item"), 0
	if *fixed {
		room = 1
	}
	answer := make(chan int, room)
	go lookup(item, answer)
	select {
	case price := <-answer:
		fmt.Fprintln(w, item, "costs", price)
	case <-time.After(100 * time.Millisecond):
		http.Error(w, item+" timed out", http.StatusGatewayTimeout)
	}
}

func main() {
	flag.Parse()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go http.Serve(listener, http.HandlerFunc(quote))

	items := []string{"rope", "rope", "rope", "lamp"}
	for n := 0; n < *requests || *requests == 0; n++ {
		response, err := http.Get("http://" + listener.Addr().String() + "/?item=" + items[n%len(items)])
		if err != nil {
			log.Fatal(err)
		}
		io.Copy(os.Stdout, response.Body)
		response.Body.Close()
		time.Sleep(250 * time.Millisecond)
	}
}

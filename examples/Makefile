CFLAGS = -O2 -g -Wall -Wextra -pthread

prodcons: prodcons.c
server: server.c

clean:
	rm -f prodcons server

.PHONY: clean

CFLAGS = -O2 -g -Wall -Wextra -pthread

prodcons: prodcons.c

clean:
	rm -f prodcons

.PHONY: clean

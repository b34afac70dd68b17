CFLAGS = -O2 -g -Wall -Wextra

vending: vending.c

clean:
	rm -f vending

.PHONY: clean

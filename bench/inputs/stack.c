/* `stack ROUNDS PERIOD` pushes 100 numbers and pops them again, and prints the time for each call.
 * 42 is among them once in PERIOD rounds. */
#include <stdio.h>

#include "clock.h"

enum { DEPTH = 100 };

static int items[DEPTH], size;

__attribute__((noipa)) void push(int value)
{
    items[size++] = value;
}

__attribute__((noipa)) int pop(void)
{
    return items[--size];
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long rounds = atol(argv[1]), period = atol(argv[2]);
    double start = nanoseconds();
    for (long round = 0; round < rounds; round++) {
        int first = round % period == 0 ? 0 : DEPTH;
        for (int i = 0; i < DEPTH; i++)
            push(first + i);
        for (int i = 0; i < DEPTH; i++)
            pop();
    }
    printf("nanoseconds: %f\n", (nanoseconds() - start) / (rounds * 2 * DEPTH));
    return 0;
}

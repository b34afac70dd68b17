/* `nested CALLS DEPTH SHAPE` calls work() from DEPTH frames below outer(), and prints the time for each call.
 * With the shape `same`, every call has the same stack. With `changing`, two stacks that differ in one frame take turns. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "clock.h"

static volatile long total;

__attribute__((noipa)) void work(long amount)
{
    total += amount;
}

__attribute__((noipa)) void never_called(void)
{
    total = 0;
}

__attribute__((noipa)) void relay(long amount)
{
    work(amount);
    total++;
}

__attribute__((noipa)) void descend(int depth, long calls, int is_changing)
{
    if (depth > 2) {
        descend(depth - 1, calls, is_changing);
    } else if (is_changing) {
        for (long call = 0; call < calls; call += 2) {
            relay(1);
            relay(2);
        }
    } else {
        for (long call = 0; call < calls; call++)
            relay(1);
    }
    total++;
}

__attribute__((noipa)) void outer(int depth, long calls, int is_changing)
{
    descend(depth - 1, calls, is_changing);
    total++;
}

static void handle(int signal)
{
    total += signal;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    long calls = atol(argv[1]);
    int depth = atoi(argv[2]), is_changing = !strcmp(argv[3], "changing");
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    /* The first walk has the unwind tables compiled. */
    outer(depth, 2, is_changing);
    double start = nanoseconds();
    outer(depth, calls, is_changing);
    printf("nanoseconds: %f\n", (nanoseconds() - start) / calls);
    return 0;
}

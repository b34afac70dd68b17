/* Measures the longest time for which the process stands still. */
#include <stdatomic.h>
#include <unistd.h>

#include "clock.h"

static atomic_long longest, beats;

/* The body of the thread that measures. */
static void *beat(void *unused)
{
    for (double last = nanoseconds_on(CLOCK_MONOTONIC), now;; last = now, beats++) {
        usleep(200);
        now = nanoseconds_on(CLOCK_MONOTONIC);
        if (now - last > longest)
            longest = now - last;
    }
    return unused;
}

/* The longest pause since the last call, in milliseconds. */
static double take_longest_pause(void)
{
    /* A pause is known only at the beat after it. */
    for (long until = beats + 2; beats < until;)
        usleep(200);
    return atomic_exchange(&longest, 0) / 1e6;
}

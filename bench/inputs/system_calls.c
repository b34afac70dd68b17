/* `system_calls CALLS` makes that many calls of `openat`, which fail at once, and prints the time for each. A check adds
 * little to a call, so the figure is that of the median batch, which leaves out the batches that were preempted. */
#include <fcntl.h>
#include <stdio.h>

#include "clock.h"

enum { BATCH = 100 };

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    long batches = atol(argv[1]) / BATCH;
    double *times = calloc(batches, sizeof *times);
    for (long batch = 0; batch < batches; batch++) {
        double start = nanoseconds();
        for (int call = 0; call < BATCH; call++)
            if (openat(-1, "service/data/index", O_RDONLY) >= 0)
                return 1;
        times[batch] = nanoseconds() - start;
    }
    qsort(times, batches, sizeof *times, compare);
    printf("nanoseconds: %f\n", times[batches / 2] / BATCH);
    return 0;
}

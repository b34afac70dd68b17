/* `system_calls CALLS` makes that many calls of `openat`, which fail at once, and prints the time for each. */
#include <fcntl.h>
#include <stdio.h>

#include "clock.h"

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    long calls = atol(argv[1]);
    double start = nanoseconds();
    for (long call = 0; call < calls; call++)
        if (openat(-1, "service/data/index", O_RDONLY) >= 0)
            return 1;
    printf("nanoseconds: %f\n", (nanoseconds() - start) / calls);
    return 0;
}

/* Prints the time for each element of a check that a million of them are in order.
 *
 * -DBY_HAND     makes the check itself
 * -DELEMENT=T   is the type of the elements */
#include <stdio.h>

#include "clock.h"

enum { LENGTH = 1000000, CALLS = 200 };

static ELEMENT values[LENGTH];

__attribute__((noipa)) void inspect(const ELEMENT *values, int n)
{
#ifdef BY_HAND
    for (int i = 1; i < n; i++)
        if (values[i - 1] > values[i])
            abort();
#endif
}

int main(void)
{
    for (int i = 0; i < LENGTH; i++)
        values[i] = i;
    double start = nanoseconds();
    for (int call = 0; call < CALLS; call++)
        inspect(values, LENGTH);
    printf("nanoseconds: %f\n", (nanoseconds() - start) / CALLS / LENGTH);
}

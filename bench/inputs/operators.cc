// Times one allocation with its release, of the family that the first argument names.
#include "clock.h"
#include <cstdio>
#include <string>

static long *volatile block;

int main(int, char **words)
{
    const std::string family = words[1];
    const long blocks = atol(words[2]);
    auto pair = family == "malloc" ? +[] { block = (long *)malloc(16); free(block); }
                : family == "new"  ? +[] { block = new long; delete block; }
                                   : +[] { block = new long[2]; delete[] block; };
    pair();
    double start = nanoseconds();
    for (long i = 0; i < blocks; i++)
        pair();
    printf("nanoseconds: %.1f\n", (nanoseconds() - start) / blocks);
}

#include <opaque.h>

long checksum;

OPAQUE void tally(long n) { checksum += n * n; }

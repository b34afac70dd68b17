#include <opaque.h>

static OPAQUE long update(long n, int file) { return 7 * n - file; }

long update_other(long n) { return update(n, 1) + 1; }

#include <opaque.h>
#include <time.h>

static volatile long sum;

static long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

OPAQUE void measured(long outer) { sum += outer; }
static void measure(int depth);

/* Returns how long it has worked itself. */
OPAQUE long descend(int depth) {
  long start = nanoseconds(), own;
  while ((own = nanoseconds() - start) < 5000000)
    ;
  if (depth > 0)
    measure(depth - 1);
  return own + depth * 5000000;
}

static void measure(int depth) {
  long start = nanoseconds();
  descend(depth);
  measured(nanoseconds() - start);
}

int main(void) { measure(2); }

/* Each coroutine calls twice() a few times. Its first call does not yield, so that the next one finds its record in the call-record cache. */
#include <opaque.h>
#include <stdio.h>
#include <string.h>

enum { COROUTINES = 4, CALLS = 4, STACK = 65536 };

static _Alignas(16) char stack[STACK];
static char saved[COROUTINES][STACK];
static int current, calls[COROUTINES];
static long checksum;

static void yield(void), start(void), resume(void);

OPAQUE long twice(long x) {
  if (calls[current]++ > 0)
    yield();
  return 2 * x;
}

static long next_argument(void) { return 10 * current + calls[current]; }

int main(void) {
  for (current = 0; current < COROUTINES; current++) {
    start();
    memcpy(saved[current], stack, STACK);
  }
  for (int round = 1; round < CALLS; round++) {
    for (int turn = 0; turn < COROUTINES; turn++) {
      current = (3 * turn + round) % COROUTINES;
      memcpy(stack, saved[current], STACK);
      resume();
      memcpy(saved[current], stack, STACK);
    }
  }
  printf("%ld\n", checksum);
}

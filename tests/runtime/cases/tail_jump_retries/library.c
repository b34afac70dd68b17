#include <opaque.h>
#include <unistd.h>

static volatile long is_ready, rounds;

long release(long n), is_even(long n), ping(long *left), shared(long n);

/* A retry. */
static OPAQUE long prepare(long n) {
  is_ready = getpid();
  return release(n);
}

OPAQUE long release(long n) { return is_ready ? n + 1 : prepare(n); }

/* The argument changes. */
static OPAQUE long is_odd(long n) { return n == 0 ? 0 : is_even(n - 1); }

OPAQUE long is_even(long n) { return n == 0 ? 1 : is_odd(n - 1); }

/* Each round does some work. */
static OPAQUE long pong(long *left) {
  rounds++;
  return ping(left);
}

OPAQUE long ping(long *left) { return --*left == 0 ? 0 : pong(left); }

/* The helper has another caller, for which the jump is the first call. */
static OPAQUE long prepare_shared(long n) {
  is_ready = 1;
  return shared(n);
}

OPAQUE long shared(long n) { return is_ready ? n : prepare_shared(n); }

long other_way_in(long n) { return prepare_shared(n) + 1; }

void forget(void) { is_ready = 0; }

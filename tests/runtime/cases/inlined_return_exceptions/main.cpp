#include "opaque.h"

int seen;

OPAQUE void may_throw(int x) {
  if (x % 3 == 0) throw x;
}

static inline __attribute__((always_inline)) void risky(int x) {
  may_throw(x);
  seen = x;
}

static inline __attribute__((always_inline)) void guarded(int x) {
  try {
    may_throw(x);
  } catch (int) {
    seen = -1;
  }
}

// After an exception, the next call has the same frame, and comes to the end of the copy without entering it.
OPAQUE void sometimes(int x) {
  if (x % 3 != 1) risky(x);
  may_throw(1);
  may_throw(2);
}

int main() {
  for (int x = 0; x < 30; x++) {
    try {
      sometimes(x);
    } catch (int) {
    }
  }
  guarded(3);
}

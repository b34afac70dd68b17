int *volatile wild;

static long add_seven(long n) { return n + 7; }

/* The loader calls this while it binds `inner`. */
static void *choose(void) {
  static int attempts;
  if (attempts++ == 0)
    *wild = 1;
  return add_seven;
}

long inner(long n) __attribute__((ifunc("choose")));

long unrelated(long n) { return -n; }

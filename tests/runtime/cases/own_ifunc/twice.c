static volatile int prefers_shift = 1;

static long by_adding(long n) { return n + n + !prefers_shift; }
static long by_shifting(long n) { return n << prefers_shift; }

__attribute__((used)) static void *choose(void) { return prefers_shift ? by_shifting : by_adding; }

long twice(long n) __attribute__((ifunc("choose")));

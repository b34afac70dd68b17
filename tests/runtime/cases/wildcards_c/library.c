static volatile int total;

static __attribute__((noinline)) void row_get_hidden(int n) { total += n; }

void row_get_shared(int n) { row_get_hidden(n); }

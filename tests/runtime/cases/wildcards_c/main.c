#include <string.h>

static volatile int total;
static volatile size_t size = 1237;
static char from[2000], to[2000];

void row_get_shared(int n);
__attribute__((noinline)) void row_get_int(int n) { total += n; }
__attribute__((noinline)) void row_peek_int(int n) { total -= n; }
__attribute__((noinline)) void row_get_text(int n) { total ^= n; }
void row_get_string(int n) __attribute__((alias("row_get_text")));
static inline void row_get_inlined(int n) { total |= n; }
__attribute__((noinline)) void row_getter(int n) { total &= n; }
__attribute__((noinline)) void arrow_get_int(int n) { total *= n; }
__attribute__((noinline)) void finish(void) { total = 0; }

int main(void) {
  for (int n = 1; n <= 10; n++) {
    row_get_int(n);
    row_peek_int(n);
    row_get_string(n);
    row_get_inlined(n);
    row_get_shared(n);
    row_getter(n);
    arrow_get_int(n);
  }
  row_get_int(total > 1 << 30 ? -1 : 0);
  /* These are two indirect functions, which choose one implementation. */
  memcpy(to, from, size);
  memmove(to, from, size);
  finish();
}

#include <stdio.h>
#include <sys/sdt.h>

#include "opaque.h"

long total = -5000000000;
struct {
  int first;
  short second;
} pair = {1, -2};
int table[4] = {10, 11, 12, 13};
__thread int own = 77;

OPAQUE void narrow(signed char a, unsigned char b, short c, unsigned short d, int e, unsigned f, unsigned long g) {
  DTRACE_PROBE7(demo, narrow, a, b, c, d, e, f, g);
}

OPAQUE void stored(int *cells, long index) { DTRACE_PROBE5(demo, stored, total, pair.second, table[index], cells[index], own); }

OPAQUE void real(float small, double large) { DTRACE_PROBE2(demo, real, small, large); }

/* Each copy of this function has a site of its own. */
static inline __attribute__((always_inline)) void greet(const char *name, int number) {
  DTRACE_PROBE2(demo, say__hello, name, number);
}

int main(int count, char **words) {
  int cells[] = {20, 21, 22};
  narrow(-1, 255, -2, 65535, -3, 4294967295u, 18446744073709551615ul);
  stored(cells, 2);
  real(1.5f, -2.25);
  greet("ada", -7);
  for (int round = 0; round < 3; round++)
    greet("ada", -7 * count);
  DTRACE_PROBE(demo, first);
  DTRACE_PROBE(demo, second);
  printf("%d\n", own++);
}

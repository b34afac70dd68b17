#include <setjmp.h>

long inner(long n, jmp_buf escape) {
  if (n > 3)
    longjmp(escape, 1);
  return n + 7;
}

#include <csetjmp>
#include <cstdio>
#include <opaque.h>

static std::jmp_buf escape;
static long checksum;

OPAQUE long inner(long n) {
  if (n % 3 == 1)
    std::longjmp(escape, 1);
  if (n % 3 == 2)
    throw n;
  return n + 7;
}

OPAQUE long outer(long n) { return inner(n + 3); }

OPAQUE void attempt(long n) {
  try {
    if (!setjmp(escape))
      checksum += outer(n);
  } catch (long) {
  }
  checksum += inner(3 * n);
}

int main() {
  for (long n = 0; n < 90; n++)
    attempt(n);
  std::printf("%ld\n", checksum);
}

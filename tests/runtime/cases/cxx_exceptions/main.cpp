// Every third call throws. A destructor makes a probed call on both ways out.
#include <opaque.h>
#include <cstdio>

static long checksum;

OPAQUE void release(long n) { checksum += n; }

struct Guard {
  long id;
  ~Guard() { release(id); }
};

OPAQUE long check(long n) {
  Guard guard{n};
  if (n % 3 == 0)
    throw n;
  return 5 * n;
}

OPAQUE long attempt(long n) {
  try {
    return check(n) + 1;
  } catch (long) {
    checksum += 1000;
    throw;
  }
}

int main() {
  for (long n = 0; n < 300; n++) {
    try {
      long result = attempt(n);
      checksum += result;
    } catch (long thrown) {
      checksum -= 2 * thrown;
    }
  }
  std::printf("%ld\n", checksum);
}

// n is in another register in each overload. The decoys all get negative arguments.
#include <opaque.h>
#include <cstdio>

namespace geometry {
OPAQUE long scale(int n) { return 2 * n; }
OPAQUE long scale(double factor, const char *unit, long n) { return factor * n + *unit; }
OPAQUE long scale(long x, long y, short n) { return x * y + n; }
OPAQUE long scale_all(long n) { return 3 * n; }

struct Stack {
  long depth = 0, top = 0;
  OPAQUE void push(long n) { depth++, top = n; }
};

struct Queue {
  long back = 0;
  OPAQUE void push(long n) { back = n; }
};
}  // namespace geometry

namespace music {
OPAQUE long scale(long n) { return 5 * n; }
}

int main() {
  geometry::Stack stack;
  geometry::Queue queue;
  long checksum = 0;
  for (int n = 0; n < 600; n += 3) {
    checksum += geometry::scale(n);
    checksum += geometry::scale(1.5, "m", n + 1);
    checksum += geometry::scale(7, 9, n + 2);
    checksum += geometry::scale_all(-1) + music::scale(-2);
    stack.push(n);
    queue.push(-3);
    checksum += stack.top + queue.back;
  }
  std::printf("%ld\n", checksum);
}

// value is a short, a long or a double, depending on the instantiation.
#include <opaque.h>
#include <cstdio>

namespace maths {
template <typename T> OPAQUE T twice(T value) { return value + value; }

template <typename T> struct Box {
  T content{};
  OPAQUE void put(T value) { content += value; }
};
}  // namespace maths

int main() {
  maths::Box<int> integers;
  maths::Box<double> reals;
  long checksum = 0;
  for (int n = 0; n < 600; n += 3) {
    checksum += maths::twice(short(-n));
    checksum += maths::twice(long(-n - 1));
    checksum += maths::twice(double(-n - 2));
    integers.put(n / 3);
    reals.put(-0.5);
  }
  std::printf("%ld %d %.1f\n", checksum, integers.content, reals.content);
}

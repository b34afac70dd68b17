#include <cstdio>
#include <opaque.h>
#include <string>
#include <vector>

enum class Colour : char { Red = 1, Blue = 4 };

struct Handle {
  Handle(long id) : id(id) { live++; }
  Handle(const Handle &other) : id(other.id) { live++; }
  ~Handle() { live--; }
  OPAQUE Handle operator+(long step) const { return id + step; }
  long id;
  static long live;
};
long Handle::live;

struct Empty {};

namespace {
OPAQUE long consume(Empty, Handle handle, Colour colour) { return handle.id + long(colour); }
}

OPAQUE long measure(const std::string &text, std::vector<int> &&numbers) { return text.size() + numbers.size(); }

int main() {
  long checksum = 0;
  for (long n = 0; n < 20; n++) {
    checksum += consume({}, Handle(n) + 2, Colour::Blue);
    std::vector<int> numbers;
    numbers.push_back(n);
    checksum += measure(std::string(n, 'x'), std::move(numbers));
  }
  std::printf("%ld\n", checksum);
}

#include <cstdio>
#include <opaque.h>

static long checksum;

namespace shop {
struct Order {
  int quantity;
  double price;
};

struct Named {
  virtual ~Named() = default;
  long id = 0;
};

struct Seller {
  virtual ~Seller() = default;
  virtual long sell(const Order &order, long &sold) = 0;
};

struct Stall : Named, Seller {
  OPAQUE explicit Stall(long number) : stock(2 * number) { id = number; }
  OPAQUE ~Stall() override { checksum += stock; }
  OPAQUE long sell(const Order &order, long &sold) override {
    sold += order.quantity;
    return stock -= order.quantity;
  }
  long stock;
};
} // namespace shop

int main() {
  for (int n = 0; n < 50; n++) {
    shop::Seller *volatile seller = new shop::Stall(n);
    long sold = 5;
    checksum += seller->sell({n, 1.5}, sold);
    delete seller;
  }
  std::printf("%ld\n", checksum);
}

static volatile long total;

namespace store {
template <typename T> struct Cache {
  void put(T value) { total += value; }
  __attribute__((noinline)) void operator()(T value) { total -= value; }
};
struct CacheLine {
  __attribute__((noinline)) void put(int value) { total ^= value; }
};
} // namespace store

int main() {
  store::Cache<int> small;
  store::Cache<long> large;
  for (int n = 0; n < 10; n++) {
    small.put(n);
    large.put(n);
    small(n);
    large(n);
    store::CacheLine().put(n);
  }
}

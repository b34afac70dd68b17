// The functions that case.prop names are called with 0, 1, 2 and so on. All others get -1.
#include <cstdint>
#include <string>
#include <vector>

static volatile long sink;
#define KEPT __attribute__((noinline))

namespace net::wire {
using Port = uint16_t;
struct Packet { int size; };

struct Conn {
  KEPT void send(int n) { sink = n + 1; }
  KEPT void send(long n) { sink = n + 2; }
  KEPT void send(int n, const std::string &text) { sink = n + text.size(); }
  KEPT void send(int n, std::string &&text) { sink = n - text.size(); }
  KEPT void send(int n, Port port) { sink = n + port; }
  KEPT void send(int n, const std::vector<Packet> &all) { sink = n + all.size(); }
  KEPT void peek(int n) { sink = n + 3; }
  KEPT void peek(int n) const { sink = n + 4; }
  KEPT void name(int n, const char *text) const { sink = n + *text; }
  KEPT void operator()(int n) { sink = n + 5; }
  KEPT void operator()(double n) { sink = n + 6; }
};

struct FakeConn {
  KEPT void send(int n) { sink = n + 7; }
};

// GCC's debug information has no symbols for these.
static inline __attribute__((always_inline)) void flush(int n, size_t size) { sink = n + size; }
static inline __attribute__((always_inline)) void flush(int n, void (*done)(int)) { sink = n + !done; }
KEPT void reset(int n) { sink = n + 8; }
}  // namespace net::wire

namespace test::wire {
KEPT void reset(int n) { sink = n + 9; }
}

static volatile int next, decoy = -1;
KEPT static int counted() { int n = next; next = n + 1; return n; }

int main() {
  net::wire::Conn conn;
  const net::wire::Conn &constant = conn;
  std::string text = "text";
  conn.send(counted());
  conn.send(long(decoy));
  net::wire::FakeConn().send(decoy);
  conn.send(counted(), text);
  conn.send(decoy, std::string("moved"));
  conn.send(counted(), net::wire::Port(sink));
  conn.send(counted(), std::vector<net::wire::Packet>(2));
  constant.peek(counted());
  conn.peek(decoy);
  conn.name(counted(), text.c_str());
  conn(counted());
  conn(double(decoy));
  net::wire::flush(counted(), sink);
  net::wire::flush(decoy, nullptr);
  net::wire::reset(decoy);
  test::wire::reset(decoy);
}

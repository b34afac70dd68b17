// Each object is made, asked and destroyed once, through the first, the second or a virtual base.
#include <cstdio>

struct First { virtual ~First() {} long first; };
struct Second { virtual ~Second() {} virtual long ask(long) = 0; long second; };
struct Shared { virtual ~Shared() {} long shared; };

volatile long sink;

struct Conn : First, Second, virtual Shared {
  __attribute__((noinline)) Conn();
  ~Conn() override;
  long ask(long question) override;
  long fd;
};

Conn::Conn() : fd(3) { sink = 0; }
Conn::~Conn() { BODY; }
long Conn::ask(long question) { return question + fd; }

template <class Base> static void use() {
  Conn *conn = new Conn;
  Second *volatile asked = conn;
  sink = asked->ask(7);
  Base *volatile base = conn;
  delete base;
}

int main() {
  use<First>();
  use<Second>();
  use<Shared>();
  std::printf("%ld\n", sink);
}

#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7)

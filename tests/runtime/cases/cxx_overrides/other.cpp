#include "sink.h"

// This class has the name, and its method the symbol, of an override in main.cpp.
namespace {
struct Local {
  KEPT virtual void put(long n) { checksum = 4 * n; }
};
}

void call_namesake(long n) {
  Local local, *volatile pointer = &local;
  pointer->put(n);
}

// The overrides of Sink::put are called with 0, 1, 2 and so on. All else gets -1.
#include <dlfcn.h>

#include "sink.h"

struct File : Sink {
  KEPT void put(long n) override { checksum = 5 * n + Sink::id; }
  KEPT virtual void put(long n, int times) { checksum = n * times; }
  KEPT virtual void put(long n) const { checksum = 6 * n; }
  KEPT void skip(long size, long count) override { checksum = size - count; }
};

struct Buffered : Socket {};

struct Secure : Buffered {
  KEPT void put(long value) override { checksum = 7 * value + Sink::id; }
};

struct Shelf {
  long id = 9;
  KEPT virtual void put(long n) { checksum = 8 * n; }
};

struct Counter {
  long id = 11;
  virtual void count() {}
};

struct Second : Counter, Sink {
  KEPT void put(long n) override { checksum = 9 * n + Sink::id; }
};

struct Shared : Counter, virtual Sink {
  KEPT void put(long n) override { checksum = 10 * n + Sink::id; }
};

struct Larger : Shared {
  long more[3] = {};
};

template <class T> struct Typed : Sink {
  KEPT void put(long n) override { checksum = (10 + sizeof(T)) * n + Sink::id; }
};

namespace {
struct Local : Sink {
  KEPT void put(long n) override { checksum = 20 * n + Sink::id; }
};
}

void call_namesake(long n);
static long calls;
static volatile long decoy = -1;

template <class T> static void send(T *object) {
  Sink *volatile base = object;
  T *volatile whole = object;
  expect(base);
  base->put(calls++);
  expect(base);
  whole->put(calls++);
}

int main() {
  File *volatile file = new File;
  send(file);
  send(new Socket);
  send(new Secure);
  send(new Second);
  send(new Larger);
  send(new Typed<int>);
  send(new Local);
  send(((Sink * (*)()) dlsym(dlopen("./plugin.so", RTLD_NOW), "make_plugin"))());
  file->put(decoy, 2);
  static_cast<const File *>(file)->put(decoy);
  Shelf *volatile shelf = new Shelf;
  shelf->put(decoy);
#ifndef NO_NAMESAKE
  call_namesake(decoy);
#endif
  file->skip(1, 2);
  Sink *volatile socket = new Socket;
  socket->skip(1, 2);
}

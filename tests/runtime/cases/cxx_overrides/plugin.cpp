#include "sink.h"

namespace {
struct Plugin : Socket {
  KEPT void put(long bytes) override { checksum = 3 * bytes + Sink::id; }
};
}

Sink *make_plugin() { return new Plugin; }

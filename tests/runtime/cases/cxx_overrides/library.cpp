#include "sink.h"

volatile long checksum;

KEPT void Sink::close() { checksum = id; }
KEPT void Sink::skip(long count, long size) { checksum = count * size; }
KEPT void Socket::put(long n) { checksum = 2 * n + Sink::id; }
KEPT void expect(Sink *sink) { checksum = (long)sink; }

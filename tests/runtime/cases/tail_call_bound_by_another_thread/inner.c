#include "each.h"

#define DEFINE(n) long inner##n(long value) { return value + 10; }
EACH(DEFINE)

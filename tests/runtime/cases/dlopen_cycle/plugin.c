/* Step 0 runs inside dlopen, and step 21 inside dlclose. */
static volatile long last;

#include <opaque.h>

OPAQUE long plugin_step(long n) { return FACTOR * n; }

__attribute__((constructor)) static void loaded(void) { last = plugin_step(0); }
__attribute__((destructor)) static void unloaded(void) { last = plugin_step(21); }

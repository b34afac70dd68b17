#include <stdlib.h>

static void (*callback)(int);

static int compare(const void *one, const void *other) {
  callback(1);
  return one < other;
}

/* This ends in a tail call through the PLT. */
void plugin_run(void (*given)(int)) {
  static char pair[2];
  callback = given;
  qsort(pair, 2, 1, compare);
}

void plugin_idle(void (*given)(int)) { given(0); }

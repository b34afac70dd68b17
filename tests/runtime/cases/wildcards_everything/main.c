#include <opaque.h>
#include <signal.h>
#include <stdio.h>

static volatile int count;

OPAQUE void on_signal(int signal) { count += signal; }

OPAQUE void show(void) { printf("%d\n", count); }

int main(void) {
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  show();
}

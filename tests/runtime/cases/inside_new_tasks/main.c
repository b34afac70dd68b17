#include <opaque.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int count;

static void on_signal(int signal) { count += signal; }

OPAQUE void run(void) {
  if (vfork() == 0)
    _exit(0);
  wait(NULL);
  count++;
}

OPAQUE void spawn(void) {
  run();
  count++;
}

int main(void) {
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  spawn();
  run();
  printf("%d\n", count);
}

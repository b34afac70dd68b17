/* At the attach the program waits in loop(), which serve() has reached by a tail call, within session(). */
#include <opaque.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static volatile long checksum;

OPAQUE void note(int open) { checksum += 1 + open; }

OPAQUE void loop(int open) {
  if (open) {
    puts("ready");
    fflush(stdout);
    getchar();
  }
  note(open);
  checksum++;
}

OPAQUE void serve(int open) {
  checksum++;
  loop(open);
}

static void (*volatile service)(int) = serve;
static int is_by_pointer;

OPAQUE void session(int signal) {
  if (is_by_pointer)
    service(1);
  else
    serve(1);
  checksum += signal;
}

int main(int argc, char **argv) {
  is_by_pointer = argc > 1 && !strcmp(argv[1], "pointer");
  signal(SIGUSR1, session);
  raise(SIGUSR1);
  loop(0);
  printf("%ld\n", checksum);
}

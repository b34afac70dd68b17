/* The request never returns, so only the timeout ends the run. */
#include <opaque.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int spins, pokes;

OPAQUE void poke(int id) { pokes += id; }

OPAQUE void request(int id) {
  while (id)
    if (!spins)
      pause();
}

static void *serve(void *unused) {
  request(7); /* LATE */
  pokes++;
  return unused;
}

int main(int argc, char **argv) {
  pthread_t thread;
  spins = !strcmp(argv[1], "spinning");
  if (!strcmp(argv[1], "overtaken")) {
    /* This thread's events notice the other's timeout before the tracer does. */
    pthread_create(&thread, NULL, serve, NULL);
    for (;;)
      poke(7);
  }
  if (!strcmp(argv[1], "child") && fork())
    return wait(NULL);
  if (!strcmp(argv[1], "no-counter"))
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
  serve(NULL);
}

#include <opaque.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int sum;

OPAQUE void request(int id) { sum += id; }
OPAQUE void reply(int id) { sum += 2 * id; }
OPAQUE void hurry(int id) { sum += 3 * id; }

static void *ask(void *unused) {
  request(7);
  return unused;
}

/* Each thread's events fire the timeouts of the others, all of which are suppressed. */
static void *rush(void *first) {
  for (int id = 0; id < 100; id++)
    hurry((long)first + id);
  return NULL;
}

static void rush_together(void) {
  pthread_t threads[4];
  for (long n = 0; n < 4; n++)
    pthread_create(&threads[n], NULL, rush, (void *)(100 * n));
  for (int n = 0; n < 4; n++)
    pthread_join(threads[n], NULL);
}

/* The child outlives the deadline of the request that its parent answers. */
static void share_a_request(void) {
  request(7);
  if (fork()) {
    reply(7);
    wait(NULL);
    return;
  }
  for (int id = 8; id < 10; id++) {
    request(id);
    reply(id);
    nanosleep(&(struct timespec){0, 550000000}, NULL);
  }
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (!strcmp(argv[1], "fork")) {
    share_a_request();
  } else if (!strcmp(argv[1], "crowd")) {
    rush_together();
  } else if (!strcmp(argv[1], "ended-thread")) {
    pthread_create(&thread, NULL, ask, NULL);
    pause();
  } else if (!strcmp(argv[1], "exit-late")) {
    hurry(7), _exit(0); /* EXIT */
  } else {
    request(7);
    if (!strcmp(argv[1], "exec"))
      execlp("true", "true", NULL);
  }
}

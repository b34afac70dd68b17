#define _GNU_SOURCE
#include <blocked.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { DATA = 100, SPARE = 101 };

static int feed;
static pthread_t reader;

static void on_signal(int signal) {
  char byte;
  if (read(SPARE, &byte, 1) == 0 && signal == SIGUSR1)
    write(feed, "x", 1);
}

static void *interrupt(void *signal) {
  wait_until_reading(getpid());
  pthread_kill(reader, (long)signal);
  return NULL;
}

static void read_through(long signal, int flags) {
  pthread_t thread;
  char byte;
  sigaction(signal, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL);
  pthread_create(&thread, NULL, interrupt, (void *)signal);
  printf("%zd\n", read(DATA, &byte, 1));
  pthread_join(thread, NULL);
}

int main(void) {
  int ends[2];
  if (pipe(ends) != 0)
    return 1;
  dup2(ends[0], DATA);
  dup2(open("/dev/null", O_RDONLY), SPARE);
  feed = ends[1];
  reader = pthread_self();
  read_through(SIGUSR1, SA_RESTART);
  read_through(SIGUSR2, 0);
}

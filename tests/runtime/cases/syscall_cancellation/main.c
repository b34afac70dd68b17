#define _GNU_SOURCE
#include <blocked.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { DATA = 100 };

static _Atomic long waiting;

static void *work(void *size) {
  char bytes[2];
  waiting = gettid();
  return (void *)read(DATA, bytes, (long)size);
}

int main(void) {
  int ends[2], cancelled = 0;
  if (pipe(ends) != 0)
    return 1;
  dup2(ends[0], DATA);
  for (long n = 0; n < 20; n++) {
    pthread_t thread;
    void *result;
    waiting = 0;
    pthread_create(&thread, NULL, work, (void *)(1 + n % 2));
    while (!waiting)
      sched_yield();
    wait_until_reading(waiting);
    if (n % 2)
      write(ends[1], "x", 1);
    else
      pthread_cancel(thread);
    pthread_join(thread, &result);
    cancelled += result == PTHREAD_CANCELED;
  }
  printf("%d cancelled\n", cancelled);
}

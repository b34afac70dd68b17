/* A coroutine rests inside work() while the main stack runs, and is later resumed by another thread. */
#include <opaque.h>
#include <pthread.h>
#include <stdio.h>
#include <ucontext.h>

static ucontext_t scheduler, coroutine;
static volatile long checksum;

OPAQUE void note(int open) { checksum += 1 + open; }

OPAQUE void work(void) {
  note(1);
  swapcontext(&coroutine, &scheduler);
  note(1);
  checksum++;
}

static void start(void) {
  for (;;) {
    note(0);
    work();
  }
}

static void *resume(void *unused) {
  for (int round = 0; round < 5; round++) {
    swapcontext(&scheduler, &coroutine);
    note(0);
  }
  return unused;
}

int main(void) {
  char stack[1 << 16];
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&coroutine, start, 0);
  resume(NULL);
  pthread_t thread;
  pthread_create(&thread, NULL, resume, NULL);
  pthread_join(thread, NULL);
  printf("%ld\n", checksum);
}

/* Functions call each other at random, in every way that a call can begin and end. Each is told in `open` which of
 * first(), second() and a signal handler are open around it, which is the definition that `inside` is held to. */
#include <opaque.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef ROUNDS
#define ROUNDS 150
#endif

enum { FIRST = 1, SECOND = 2, HANDLER = 4, DEEPEST = 12, THREADS = 3 };

static __thread unsigned long seed, checksum;
static __thread sigjmp_buf *landing;
static __thread int open_at_signal, depth_at_signal;

OPAQUE unsigned pick(unsigned choices) {
  seed = seed * 6364136223846793005 + 1442695040888963407;
  return (seed >> 33) % choices;
}

OPAQUE void note(int open, int depth) { checksum = checksum * 31 + open + depth; }

void first(int open, int depth), second(int open, int depth), other(int open, int depth);
void attempt(int open, int depth), give_up(int open, int depth), interrupt(int open, int depth);
static void (*const volatile callees[])(int, int) = {first, first,   second,  second,    other, other,
                                                     note,  attempt, give_up, interrupt, note};

/* The last calls are tail calls where the compiler optimises. */
#define BODY(own, partner)                                                                                             \
  open |= own;                                                                                                         \
  if (++depth < DEEPEST) {                                                                                             \
    for (int calls = pick(3); calls > 0; calls--)                                                                      \
      callees[pick(11)](open, depth);                                                                                  \
    switch (pick(4)) {                                                                                                 \
    case 0:                                                                                                            \
      partner(open, depth);                                                                                            \
      return;                                                                                                          \
    case 1:                                                                                                            \
      callees[pick(11)](open, depth);                                                                                  \
      return;                                                                                                          \
    case 2:                                                                                                            \
      note(open, depth);                                                                                               \
      checksum++;                                                                                                      \
      return;                                                                                                          \
    }                                                                                                                  \
  }                                                                                                                    \
  note(open, depth);

OPAQUE void first(int open, int depth) { BODY(FIRST, other) }
OPAQUE void second(int open, int depth) { BODY(SECOND, first) }
OPAQUE void other(int open, int depth) { BODY(0, second) }

OPAQUE void give_up(int open, int depth) {
  note(open, depth);
#ifdef __cplusplus
  if (!(open & HANDLER))
    throw depth;
#else
  siglongjmp(*landing, 1);
#endif
}

OPAQUE void attempt(int open, int depth) {
#ifdef __cplusplus
  try {
    callees[pick(6)](open, depth);
  } catch (int) {
  }
#else
  sigjmp_buf here, *outer = landing;
  landing = &here;
  if (!sigsetjmp(here, 1))
    callees[pick(6)](open, depth);
  landing = outer;
#endif
  note(open, depth);
  checksum++;
}

static void handle(int signal) {
  other(open_at_signal | HANDLER, depth_at_signal);
  checksum += signal;
}

OPAQUE void interrupt(int open, int depth) {
  open_at_signal = open;
  depth_at_signal = depth;
  raise(pick(2) ? SIGUSR1 : SIGUSR2);
  note(open, depth);
}

static void *run(void *number) {
  stack_t own_stack = {malloc(1 << 18), 0, 1 << 18};
  sigaltstack(&own_stack, NULL);
  seed = (unsigned long)number;
  for (int round = 0; round < ROUNDS; round++)
    attempt(0, 0);
  return (void *)checksum;
}

#ifdef __cplusplus
}
#endif

int main(void) {
  static struct sigaction action;
  action.sa_handler = handle;
  action.sa_flags = SA_NODEFER;
  sigaction(SIGUSR1, &action, NULL);
  action.sa_flags = SA_NODEFER | SA_ONSTACK;
  sigaction(SIGUSR2, &action, NULL);
  pthread_t threads[THREADS];
  for (long number = 0; number < THREADS; number++)
    pthread_create(&threads[number], NULL, run, (void *)(number + 1));
  void *result = run(NULL);
  for (int number = 0; number < THREADS; number++) {
    printf("%p\n", result);
    pthread_join(threads[number], &result);
  }
}

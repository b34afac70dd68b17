#include "schedule.h"
#include <ucontext.h>

static ucontext_t scheduler, contexts[COROUTINES];

static void body(void) {
  while (calls[current] < CALLS) {
    long result = twice(next_argument());
    checksum += result;
  }
}

static void yield(void) { swapcontext(&contexts[current], &scheduler); }
static void resume(void) { swapcontext(&scheduler, &contexts[current]); }

static void start(void) {
  getcontext(&contexts[current]);
  contexts[current].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
  contexts[current].uc_link = &scheduler;
  makecontext(&contexts[current], body, 0);
  resume();
}

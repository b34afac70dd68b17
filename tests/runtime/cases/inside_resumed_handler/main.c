/* A signal handler lets a coroutine run and then goes on, as a library of preemptive threads does. */
#include <opaque.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

static ucontext_t in_handler, coroutine;
static char stack[1 << 16];
static volatile int count;

OPAQUE void note(int is_handler) { count += 1 + is_handler; }

OPAQUE void run(void) {
  note(0);
  count++;
}

static void on_signal(int signal) {
  note(1);
  swapcontext(&in_handler, &coroutine);
  note(1);
  count += signal;
}

int main(void) {
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  coroutine.uc_link = &in_handler;
  makecontext(&coroutine, run, 0);
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  note(0);
  printf("%d\n", count);
}

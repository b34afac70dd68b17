#include "schedule.h"

static void *scheduler, *pointers[COROUTINES];

void switch_stacks(void **from, void *to);
__asm__(".pushsection .text\n"
        "switch_stacks:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "ret\n"
        ".popsection");

static void body(void) {
#ifdef DISTINCT
  int self = current;
#else
#define self current
#endif
  while (calls[self] < CALLS) {
    long result = twice(next_argument());
    checksum += result;
  }
  yield();
}

static void yield(void) { switch_stacks(&pointers[current], scheduler); }
static void resume(void) { switch_stacks(&scheduler, pointers[current]); }

static void start(void) {
  void **frame = (void **)(stack + STACK) - 8;
  memset(stack, 0, STACK);
  frame[6] = body;
  pointers[current] = frame;
  resume();
}
